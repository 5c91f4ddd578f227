#include "nodeagent/supervisor/step_io.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "common/base/step_limits.h"

namespace muster::supervisor {

void Resize(int terminal, const pb::Window& window) {
  const winsize size{static_cast<uint16_t>(window.rows()), static_cast<uint16_t>(window.columns())};
  if (size.ws_row != 0 && size.ws_col != 0) ioctl(terminal, TIOCSWINSZ, &size);
}

Result<Fd> StepIo::AddInput(bool is_bulk) {
  MUSTER_ASSIGN(Pipe pipe, is_bulk ? MakeWidePipe() : MakePipe());
  fcntl(pipe.write.get(), F_SETFL, O_NONBLOCK);
  readers_.push_back({std::move(pipe.write)});
  return std::move(pipe.read);
}

Result<Fd> StepIo::AddOutput() {
  MUSTER_ASSIGN(Pipe pipe, MakeWidePipe());
  fcntl(pipe.read.get(), F_SETFL, O_NONBLOCK);
  output_ = std::move(pipe.read);
  return std::move(pipe.write);
}

void StepIo::AddTerminal(Fd terminal) {
  is_terminal_ = true;
  readers_.push_back({std::move(terminal)});
}

void StepIo::Watch(std::vector<pollfd>& watched) const {
  for (const Reader& reader : readers_) {
    if (reader.written < buffer_.size()) watched.push_back({reader.fd.get(), POLLOUT, 0});
  }
  if (output_.valid() && unread_.empty()) watched.push_back({output_.get(), POLLIN, 0});
}

// The slowest reader sets the pace, and one that has gone is left out.
void StepIo::Pump() {
  std::erase_if(readers_, [&](Reader& reader) {
    if (reader.written == buffer_.size()) return false;
    const ssize_t size =
        write(reader.fd.get(), buffer_.data() + reader.written, buffer_.size() - reader.written);
    reader.written += std::max<ssize_t>(size, 0);
    pollfd hung_up{reader.fd.get(), 0, 0};
    return size < 0 && (errno != EAGAIN || poll(&hung_up, 1, 0) > 0);
  });
  if (std::ranges::all_of(readers_, [&](const Reader& reader) { return reader.written == buffer_.size(); })) {
    buffer_.clear();
    for (Reader& reader : readers_) reader.written = 0;
  }
  if (input_ends_ && !is_terminal_)
    std::erase_if(readers_, [&](const Reader& reader) { return reader.written == buffer_.size(); });
  if (!output_.valid() || !unread_.empty()) return;
  std::array<char, kMaxExchangeBytes> block;
  const ssize_t size = read(output_.get(), block.data(), block.size());
  unread_.assign(block.data(), std::max<ssize_t>(size, 0));
  if (size == 0) output_.Close();
}

void StepIo::Take(const pb::Exchange& exchange) {
  const uint64_t end = exchange.input_offset() + exchange.input().size();
  if (buffer_.empty() && !input_ends_ && exchange.input_offset() <= taken_ && taken_ < end) {
    buffer_ = exchange.input().substr(taken_ - exchange.input_offset());
    taken_ = end;
  }
  // A terminal stays open, and gets a Ctrl-D.
  if (exchange.input_ends() && taken_ == end && !std::exchange(input_ends_, true) && is_terminal_)
    buffer_ += '\x04';
}

std::optional<pb::ExchangeResult> StepIo::Answer(const pb::Exchange& exchange) {
  if (is_terminal_ && !readers_.empty()) Resize(readers_[0].fd.get(), exchange.window());
  Take(exchange);
  if (exchange.has_output_offset() && exchange.output_offset() == unread_offset_ + unread_.size()) {
    unread_offset_ = exchange.output_offset();
    unread_.clear();
  }
  Pump();
  pb::ExchangeResult result;
  result.set_delivered(true);
  result.set_input_offset(taken_);
  result.set_input_closed(readers_.empty());
  if (!exchange.has_output_offset()) {
    const bool waits =
        !readers_.empty() && !buffer_.empty() && taken_ < exchange.input_offset() + exchange.input().size();
    return waits ? std::nullopt : std::optional(result);
  }
  if (exchange.output_offset() == unread_offset_) result.set_output(unread_);
  result.set_output_ends(is_drained());
  return output_.valid() && unread_.empty() ? std::nullopt : std::optional(result);
}

}  // namespace muster::supervisor
