// Buffers what passes between a step and its client without going through a spool: stdin, the terminal's
// window size, and the stdout of a STREAM step. No call blocks.
#pragma once

#include <poll.h>

#include <deque>
#include <optional>
#include <vector>

#include "common/os/files.h"
#include "proto/launch.pb.h"

namespace muster::supervisor {

class StepIo {
 public:
  // AddInput and AddOutput each make a pipe, and return the end that the step's process gets.
  Result<Fd> AddInput(bool is_bulk);
  Result<Fd> AddOutput();
  // `terminal` is the master side of the process's terminal.
  void AddTerminal(Fd terminal);

  void Watch(std::vector<pollfd>& watched) const;
  // Moves as much input and output as the pipes allow now.
  void Pump();
  // Applies `exchange`. Returns nullopt while there is no progress to report; call it again later with the
  // same exchange.
  std::optional<pb::ExchangeResult> Answer(const pb::Exchange& exchange);
  [[nodiscard]] bool is_terminal() const { return is_terminal_; }
  // Whether the client has received all of the output.
  [[nodiscard]] bool is_drained() const { return !output_.valid() && unread_.empty(); }

 private:
  struct Reader {
    Fd fd;
    // How many bytes of `buffer_` this reader has been given.
    size_t written = 0;
  };

  void Take(const pb::Exchange& exchange);
  void ReadOutput();
  std::optional<pb::ExchangeResult> AddOutputTo(pb::ExchangeResult result, const pb::Exchange& exchange);

  std::vector<Reader> readers_;
  bool is_terminal_ = false;
  std::string buffer_;
  uint64_t taken_ = 0;
  bool input_ends_ = false;
  Fd output_;
  // The chunks that the client has not acknowledged; the first one's offset and number; and how many are
  // asked for.
  std::deque<std::string> unread_;
  uint64_t unread_offset_ = 0;
  uint64_t first_chunk_ = 0;
  size_t wanted_chunks_ = 1;
};

// Sets the size of a terminal, if `window` has one.
void Resize(int terminal, const pb::Window& window);

}  // namespace muster::supervisor
