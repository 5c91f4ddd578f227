#include "client/cli/log_reader.h"

#include <ranges>

#include "client/cli/terminal.h"
#include "common/format.h"
#include "common/net/event_loop.h"

namespace muster::cli {

void KeepLastLines(pb::ReadLogsResponse& page, uint32_t lines) {
  // By rank: the lines begun so far, reading backwards.
  std::map<uint32_t, uint64_t> begun;
  for (pb::LogPiece& piece : std::views::reverse(*page.mutable_pieces())) {
    uint64_t& count = begun[piece.rank()];
    size_t keep_from = piece.data().size();
    for (; keep_from > 0 && count <= lines; --keep_from) {
      if (count == 0 || piece.data()[keep_from - 1] == '\n') ++count;
      if (count > lines) break;
    }
    piece.mutable_data()->erase(0, keep_from);
  }
}

Result<bool> LogReader::Read(client::Deadline deadline) {
  while (true) {
    auto page = ReadPage(deadline);
    const bool late = net::MonotonicNow() >= deadline;
    if (!page.ok()) {
      return late && page.error().code == ErrorCode::kUnavailable ? Result<bool>(false) : page.error();
    }
    printer_.Show(*page);
    if (page->complete()) printer_.EndAttempt();
    ShowEvents(*page);
    if (page->complete() ? !FinishAttempt(*page) : reach_ == Reach::kSoFar && !page->more()) return true;
    if (late) return false;
  }
}

Result<pb::ReadLogsResponse> LogReader::ReadPage(client::Deadline deadline) {
  while (true) {
    // A tail is of what is there now, so it is not waited for.
    request_.set_wait_ms(reach_ == Reach::kSoFar || request_.has_tail() ? 0 : client::WaitMillis(deadline));
    MUSTER_ASSIGN(pb::ReadLogsResponse page,
                  client_.Call<pb::ReadLogsResponse>("ReadLogs", request_, deadline));
    request_.set_job(page.job());
    request_.set_attempt(page.attempt());
    for (const pb::LogStream& stream : page.streams()) {
      (*request_.mutable_offsets())[stream.rank()] = stream.offset();
    }
    found_streams_ |= !page.streams().empty();
    if (!request_.has_tail()) return page;
    backlog_.mutable_pieces()->MergeFrom(page.pieces());
    if (page.more()) continue;
    page.mutable_pieces()->Swap(backlog_.mutable_pieces());
    KeepLastLines(page, request_.tail());
    request_.clear_tail();
    return page;
  }
}

// Only those that explain a pause in the output.
void LogReader::ShowEvents(const pb::ReadLogsResponse& page) {
  if (std::exchange(trouble_, page.trouble()) != page.trouble() && !trouble_.empty()) {
    printer_.HideLiveLines();
    Warn(trouble_);
  }
  for (const pb::Event& event : page.events()) {
    request_.set_after_event(event.sequence());
    if (event.kind() != pb::Event::WAITING && event.kind() != pb::Event::STOPPING &&
        event.kind() != pb::Event::RESTARTING && event.kind() != pb::Event::PROGRESS) {
      continue;
    }
    printer_.HideLiveLines();
    Note(Format("job {}: {}", event.job(), event.message()));
  }
}

bool LogReader::FinishAttempt(const pb::ReadLogsResponse& page) {
  if (page.incomplete()) {
    Warn(Format("the log of attempt {} may be incomplete: a node has not confirmed its end", page.attempt()));
  }
  request_.set_attempt(page.attempt() + 1);
  request_.clear_offsets();
  return reach_ == Reach::kToEndOfJob && !page.last();
}

}  // namespace muster::cli
