// Hears when another replica of the gang opens a round, or a round ends. It has a thread and a connection of
// its own, so the object must live until the process ends.
#pragma once

#include "apiclient/client.h"
#include "common/os/files.h"

namespace muster::saving {

class RoundListener {
 public:
  // Doing so again has no effect.
  void Start(const client::Endpoint& endpoint, uint32_t position);
  // Readable when there is news. -1 before Start.
  [[nodiscard]] int fd() const { return bell_.get(); }
  // Whether there has been any since the last call.
  bool TakeNews();

 private:
  Fd bell_;
};

}  // namespace muster::saving
