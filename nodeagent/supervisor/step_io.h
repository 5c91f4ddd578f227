#pragma once

#include <poll.h>

#include <optional>
#include <vector>

#include "common/os/files.h"
#include "proto/launch.pb.h"

namespace muster::supervisor {

// What passes between a step and its client unspooled: its input, its window's size and a STREAM's output.
// It never blocks.
class StepIo {
 public:
  // These return the process's end.
  Result<Fd> AddInput();
  Result<Fd> AddOutput();
  // The master side.
  void AddTerminal(Fd terminal);

  void Watch(std::vector<pollfd>& watched) const;
  void Pump();
  // Empty while there is nothing to say.
  std::optional<pb::ExchangeResult> Answer(const pb::Exchange& exchange);
  [[nodiscard]] bool is_terminal() const { return is_terminal_; }
  // Its client has had all of the output.
  [[nodiscard]] bool is_drained() const { return !output_.valid() && unread_.empty(); }

 private:
  struct Reader {
    Fd fd;
    // Of `buffer_`.
    size_t written = 0;
  };

  void Take(const pb::Exchange& exchange);

  std::vector<Reader> readers_;
  bool is_terminal_ = false;
  std::string buffer_;
  uint64_t taken_ = 0;
  bool input_ends_ = false;
  Fd output_;
  std::string unread_;
  uint64_t unread_offset_ = 0;
};

// Sets the size of a terminal, if `window` has one.
void Resize(int terminal, const pb::Window& window);

}  // namespace muster::supervisor
