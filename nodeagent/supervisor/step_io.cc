#include "nodeagent/supervisor/step_io.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "common/base/step_limits.h"
#include "common/os/process.h"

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
  FixMallocThresholds();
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
  if (output_.valid() && unread_.size() < wanted_chunks_) watched.push_back({output_.get(), POLLIN, 0});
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
  ReadOutput();
}

void StepIo::ReadOutput() {
  while (output_.valid() && unread_.size() < wanted_chunks_) {
    std::array<char, kMaxExchangeBytes> block;
    const ssize_t size = read(output_.get(), block.data(), block.size());
    if (size == 0) output_.Close();
    if (size <= 0) return;
    unread_.emplace_back(block.data(), size);
  }
}

void StepIo::Take(const pb::Exchange& exchange) {
  const uint64_t end = exchange.input_offset() + exchange.input().size();
  if (buffer_.empty() && !input_ends_ && exchange.input_offset() <= taken_ && taken_ < end) {
    buffer_.assign(exchange.input(), taken_ - exchange.input_offset());
    taken_ = end;
  }
  // A terminal stays open, and gets a Ctrl-D.
  if (exchange.input_ends() && taken_ == end && !std::exchange(input_ends_, true) && is_terminal_)
    buffer_ += '\x04';
}

std::optional<pb::ExchangeResult> StepIo::AddOutputTo(pb::ExchangeResult result,
                                                      const pb::Exchange& exchange) {
  for (; !unread_.empty() && unread_offset_ + unread_[0].size() <= exchange.output_offset(); ++first_chunk_) {
    unread_offset_ += unread_[0].size();
    unread_.pop_front();
  }
  result.set_counts_chunks(true);
  // A repeated exchange may ask for what has been acknowledged since.
  if (exchange.has_output_chunk() ? exchange.output_chunk() < first_chunk_
                                  : exchange.output_offset() != unread_offset_) {
    result.set_output_ends(is_drained());
    return result;
  }
  const uint64_t at = exchange.has_output_chunk() ? exchange.output_chunk() - first_chunk_ : 0;
  wanted_chunks_ = std::clamp<uint64_t>(at + 1, wanted_chunks_, kExchangesAtOnce);
  ReadOutput();
  if (at >= unread_.size() && !is_drained()) return std::nullopt;
  if (at < unread_.size()) result.set_output(unread_[at]);
  result.set_output_ends(is_drained());
  return result;
}

std::optional<pb::ExchangeResult> StepIo::Answer(const pb::Exchange& exchange) {
  if (is_terminal_ && !readers_.empty()) Resize(readers_[0].fd.get(), exchange.window());
  if (!buffer_.empty()) Pump();
  Take(exchange);
  if (!exchange.has_output_offset()) Pump();
  pb::ExchangeResult result;
  result.set_delivered(true);
  result.set_input_offset(taken_);
  result.set_input_closed(readers_.empty());
  if (exchange.has_output_offset()) return AddOutputTo(std::move(result), exchange);
  const bool waits =
      !readers_.empty() && !input_ends_ && taken_ < exchange.input_offset() + exchange.input().size();
  return waits ? std::nullopt : std::optional(result);
}

}  // namespace muster::supervisor
