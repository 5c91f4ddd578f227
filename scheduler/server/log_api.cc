#include <algorithm>

#include "common/format.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/server/api.h"

namespace muster::server {
namespace {

// Against the spec, so that a slip is an error even while the job waits.
Status CheckSelection(const pb::JobRecord& job, const pb::ReadLogsRequest& request) {
  const uint64_t processes = jobspec::CountProcesses(job.spec());
  for (const uint32_t rank : request.ranks()) {
    if (rank >= processes) {
      return Invalid(Format("job {} has no rank {}", job.id(), rank),
                     Format("its ranks are 0 to {}", processes - 1));
    }
  }
  for (const std::string& name : request.replicas()) {
    const size_t dash = name.rfind('-');
    const auto names_it = [&](const pb::RoleSpec& role) {
      if (name == role.name()) return true;
      return name.substr(0, dash) == role.name() &&
             ParseDigits(name.substr(dash + 1)).value_or(UINT64_MAX) < role.replicas();
    };
    if (std::ranges::any_of(job.spec().roles(), names_it)) continue;
    std::vector<std::string> ranges;
    for (const pb::RoleSpec& role : job.spec().roles()) {
      ranges.push_back(role.name() + "-0" +
                       (role.replicas() > 1 ? Format(" to {}-{}", role.name(), role.replicas() - 1) : ""));
    }
    return Invalid(Format("job {} has no replica {}", job.id(), Quoted(name)),
                   "it has " + Join(ranges, ", "));
  }
  return {};
}

// One request, through its reads and waits.
class LogRead : public std::enable_shared_from_this<LogRead> {
 public:
  LogRead(Call call, pb::ReadLogsRequest request, Reply<pb::ReadLogsResponse> reply)
      : call_(std::move(call)),
        request_(std::move(request)),
        reply_(std::move(reply)),
        deadline_(net::MonotonicNow() + std::min(Millis(request_.wait_ms()), Waiters::kLongestWait)) {}

  void Try() {
    if (const Status begun = Begin(); !begun.ok()) reply_(begun.error());
  }

 private:
  // The job is read before its files, so that "complete" cannot outrun the output.
  Status Begin() {
    MUSTER_ASSIGN(const pb::JobRecord job, EnterJob(call_, request_.job()));
    MUSTER_TRY(CheckSelection(job, request_));
    request_.set_job(std::to_string(job.id()));
    last_event_ = job.last_event();
    response_.Clear();
    response_.set_job(request_.job());
    MUSTER_ASSIGN(const pb::Attempt attempt, ChooseAttempt(job));
    MUSTER_TRY(AddEvents(job));
    logs::Query query{.since_micros = ToMicros(request_.since())};
    if (request_.has_tail()) query.tail = request_.tail();
    for (const pb::Replica& replica : attempt.replicas()) AddSources(job.id(), attempt, replica, query);
    call_.services.files.Read(std::move(query), [self = shared_from_this()](Result<logs::Page> page) {
      page.ok() ? self->OnPage(std::move(*page)) : self->reply_(page.error());
    });
    return {};
  }

  // One that has not begun is empty.
  Result<pb::Attempt> ChooseAttempt(const pb::JobRecord& job) {
    const uint32_t newest = job.attempt().number();
    const uint32_t number = request_.has_attempt() ? request_.attempt() : newest;
    const bool finished = jobspec::IsFinal(job.state());
    // A follower may wait for the next one.
    if (number > newest + (request_.wait_ms() > 0 ? 1 : 0)) {
      return Error{ErrorCode::kNotFound, Format("job {} has no attempt {}", job.id(), number),
                   Format("its newest is {}", newest)};
    }
    pb::Attempt attempt;
    if (number == newest) attempt = job.attempt();
    if (number < newest) {
      MUSTER_ASSIGN(attempt, call_.services.engine.store().PastAttempt(job.id(), number));
    }
    request_.set_attempt(number);
    response_.set_attempt(number);
    response_.set_complete(finished || attempt.phase() == pb::Attempt::ENDED);
    response_.set_last(finished && number >= newest);
    response_.set_trouble(call_.services.engine.disk().Trouble());
    marked_incomplete_ = attempt.logs_incomplete();
    final_sizes_.clear();
    return attempt;
  }

  Status AddEvents(const pb::JobRecord& job) {
    if (!request_.has_after_event() || request_.after_event() >= job.last_event()) return {};
    MUSTER_ASSIGN(std::vector<pb::Event> events, call_.services.engine.store().JobEvents(job.id()));
    for (pb::Event& event : events) {
      if (event.sequence() > request_.after_event()) *response_.add_events() = std::move(event);
    }
    return {};
  }

  void AddSources(uint64_t job, const pb::Attempt& attempt, const pb::Replica& replica, logs::Query& query) {
    const auto is_this = [&](const std::string& name) {
      return name == replica.name() || name == replica.role();
    };
    const bool whole = (request_.ranks().empty() && request_.replicas().empty()) ||
                       std::ranges::any_of(request_.replicas(), is_this);
    for (uint32_t rank = replica.first_rank(); rank < replica.first_rank() + replica.procs(); ++rank) {
      if (!whole && std::ranges::count(request_.ranks(), rank) == 0) continue;
      logs::Source& source =
          query.sources.emplace_back(logs::Source{call_.services.files.LogPath(job, attempt, rank), rank});
      if (const auto offset = request_.offsets().find(rank); offset != request_.offsets().end()) {
        source.offset = offset->second;
      }
      const auto process = std::ranges::find(replica.processes(), rank, &pb::Process::rank);
      const bool known = process != replica.processes().end() && replica.state() < pb::Replica::LOST;
      final_sizes_.push_back(known ? process->log_bytes() : UINT64_MAX);
      pb::LogStream& stream = *response_.add_streams();
      stream.set_rank(rank);
      stream.set_label(jobspec::ProcessLabel(replica, rank));
      stream.set_replica(replica.name());
    }
  }

  void OnPage(logs::Page page) {
    for (int i = 0; i < response_.streams_size(); ++i) {
      response_.mutable_streams(i)->set_offset(page.offsets[i]);
      // What was late may have come since.
      if (marked_incomplete_ && page.offsets[i] < final_sizes_[i]) response_.set_incomplete(true);
      (*request_.mutable_offsets())[response_.streams(i).rank()] = page.offsets[i];
    }
    for (pb::LogPiece& piece : page.pieces) *response_.add_pieces() = std::move(piece);
    response_.set_more(page.more);
    response_.set_complete(response_.complete() && !page.more);
    const Millis left = deadline_ - net::MonotonicNow();
    const bool has_news =
        page.more || response_.complete() || !response_.pieces().empty() || !response_.events().empty();
    if (has_news || left <= Millis(0)) return reply_(std::move(response_));
    // Output cannot slip past, as its news queues behind this read; an event can.
    const auto job = FindJob(call_, request_.job());
    if (!job.ok() || job->last_event() != last_event_) return Try();
    call_.services.waiters.Add({{request_.job()}, true}, left,
                               [self = shared_from_this()](const auto&) { self->Try(); });
  }

  Call call_;
  pb::ReadLogsRequest request_;
  Reply<pb::ReadLogsResponse> reply_;
  Millis deadline_;
  uint64_t last_event_ = 0;
  bool marked_incomplete_ = false;
  // Of each stream, where known.
  std::vector<uint64_t> final_sizes_;
  pb::ReadLogsResponse response_;
};

}  // namespace

Status ReadLogs(const Call& call, const pb::ReadLogsRequest& request,
                const Reply<pb::ReadLogsResponse>& reply) {
  constexpr int kMaxSelectors = 1000;
  if (request.ranks_size() + request.replicas_size() > kMaxSelectors) {
    return Invalid(Format("more than {} ranks and replicas are named", kMaxSelectors),
                   "name a role, or none for all");
  }
  std::make_shared<LogRead>(call, request, reply)->Try();
  return {};
}

}  // namespace muster::server
