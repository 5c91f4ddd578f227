// Long-polls the scheduler to learn when a save round (see saver.h) opens or ends. The polling has a thread
// and a connection of its own, which end soon after the RoundListener.
#pragma once

#include <memory>

#include "apiclient/client.h"
#include "common/os/files.h"

namespace muster::saving {

class RoundListener {
 public:
  // Starts the thread, unless it has been started already. `position` is this replica's.
  void Start(const client::Endpoint& endpoint, uint32_t position);
  // Readable when there is news. -1 before Start.
  [[nodiscard]] int fd() const { return event_fd_ ? event_fd_->get() : -1; }
  // Whether a round has opened or ended, or a poll has failed, since the last call.
  bool TakeNews();

 private:
  std::shared_ptr<Fd> event_fd_;
  // The thread ends once this is closed.
  Fd life_;
};

}  // namespace muster::saving
