#include "client/session/log_reader.h"

#include <ranges>

#include "client/requests/jobs.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "jobspec/model/array.h"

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
        event.kind() != pb::Event::RESTARTING && event.kind() != pb::Event::PROGRESS &&
        event.kind() != pb::Event::NOTICE) {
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

JobLogReader::JobLogReader(client::Client& client, LogPrinter& printer, const pb::Job& job,
                           pb::ReadLogsRequest request, LogReader::Reach reach)
    : client_(client), printer_(printer), request_(std::move(request)), reach_(reach), jobs_({job.id()}) {
  if (!job.has_array()) return;
  array_ = job.id();
  jobs_.clear();
  const jobspec::Array array = *jobspec::ParseArray(job.spec().array());
  for (const uint32_t index : array.indices) jobs_.push_back(Format("{}_{}", job.id(), index));
  request_.clear_after_event();
}

Result<bool> JobLogReader::Read(client::Deadline deadline) {
  for (; !jobs_.empty(); jobs_.pop_front(), reader_.reset()) {
    auto ended = ReadNext(deadline);
    if (IsMissing(ended) && !array_.empty()) {
      gone_.push_back(static_cast<uint32_t>(ParseDigits(Split(jobs_.front(), '_').back()).value_or(0)));
      continue;
    }
    if (!ended.ok() || !*ended) return ended;
  }
  if (!gone_.empty()) {
    Warn(Format("job {} has no log of {}, expired or removed: {}", array_, Count(gone_.size(), "element"),
                Shorten(jobspec::FormatIndices(gone_), 200)));
    gone_.clear();
  }
  if (array_.empty() || reach_ == LogReader::Reach::kSoFar) return true;
  std::vector<pb::Job> array(1);
  array[0].set_id(array_);
  return client::AwaitJobs(client_, array, client::Until::kEnded, deadline);
}

Result<bool> JobLogReader::ReadNext(client::Deadline deadline) {
  if (!reader_) {
    request_.set_job(jobs_.front());
    reader_.emplace(client_, printer_, request_, reach_);
    if (!array_.empty()) printer_.StartElement(jobs_.front());
  }
  auto ended = reader_->Read(deadline);
  found_streams_ |= reader_->found_streams();
  return ended;
}

}  // namespace muster::cli
