#include "scheduler/api/log_api.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/data/job_logs.h"

namespace muster::scheduler {
namespace {

// Against the spec, so that a slip is an error even while the job waits.
Status CheckSelection(const pb::JobRecord& job, const pb::ReadLogsRequest& request) {
  // An earlier attempt may have been larger.
  pb::JobSpec spec;
  for (const pb::RoleSpec& role : job.spec().roles())
    (*spec.add_roles() = role).set_replicas(std::max(role.replicas(), role.max_replicas()));
  const uint64_t processes = jobspec::CountProcesses(spec);
  for (const uint32_t rank : request.ranks()) {
    if (rank >= processes && request.step() == 0) {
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
    if (std::ranges::any_of(spec.roles(), names_it)) continue;
    std::vector<std::string> ranges;
    for (const pb::RoleSpec& role : spec.roles()) {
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
  LogRead(LogCall call, pb::ReadLogsRequest request, Reply<pb::ReadLogsResponse> reply)
      : call_(std::move(call)),
        request_(std::move(request)),
        reply_(std::move(reply)),
        deadline_(call_.services.loop.Now() + std::min(Millis(request_.wait_ms()), LongPolls::kLongestWait)) {
  }

  void Try() {
    if (const Status begun = Begin(); !begun.ok()) reply_(begun.error());
  }

 private:
  // The job is read before its files, so that "complete" cannot outrun the output.
  Status Begin() {
    MUSTER_ASSIGN(const pb::JobRecord job, FindOwnJob(call_, request_.job()));
    MUSTER_TRY(CheckSelection(job, request_));
    if (core::IsArray(job))
      return Invalid(Format("job {} is an array", job.id()),
                     Format("name one element, as in {}_0", job.id()));
    request_.set_job(core::LabelOf(job));
    last_event_ = job.last_event();
    // An element that is no job yet may be cancelled with its array.
    topics_ = {request_.job(),
               job.id() == 0 ? std::to_string(job.array()) : LongPolls::StepTopic(job.id(), request_.step())};
    response_.Clear();
    response_.set_job(request_.job());
    MUSTER_ASSIGN(const pb::Attempt attempt, ChooseAttempt(job));
    MUSTER_TRY(AddEvents(job));
    logs::Query query{.since_micros = ToMicros(request_.since())};
    if (request_.has_tail()) query.tail = request_.tail();
    if (request_.step() != 0) MUSTER_TRY(AddStepSources(job, attempt, query));
    for (const pb::Replica& replica : attempt.replicas()) {
      if (request_.step() != 0 || replica.idle()) continue;
      for (uint32_t rank = replica.first_rank(); rank < replica.first_rank() + replica.procs(); ++rank) {
        const auto process = std::ranges::find(replica.processes(), rank, &pb::Process::rank);
        const bool known = process != replica.processes().end() && replica.state() < pb::Replica::LOST;
        AddSource(
            {call_.services.files.LogPath(job.id(), attempt, rank), rank, {}, StoredLogSize(attempt, rank)},
            replica, jobspec::ProcessLabel(replica, rank), known ? process->log_bytes() : UINT64_MAX, query);
      }
    }
    if (attempt.number() < job.first_logged_attempt()) return TellOfExpiry(job, query);
    call_.services.files.Read(std::move(query), [self = shared_from_this()](Result<logs::Page> page) {
      page.ok() ? self->OnPage(std::move(*page)) : self->reply_(page.error());
    });
    return {};
  }

  Status TellOfExpiry(const pb::JobRecord& job, const logs::Query& query) {
    logs::Page page{.offsets = std::vector<uint64_t>(query.sources.size())};
    if (!query.sources.empty()) {
      pb::LogPiece& piece = page.pieces.emplace_back();
      piece.set_rank(query.sources[0].rank);
      piece.set_gap_bytes(std::max<uint64_t>(query.sources[0].known_size, 1));
      *piece.mutable_time() = job.ended_at();
      piece.set_data("muster: this log has expired; the job's files and metrics are kept\n");
    }
    marked_incomplete_ = false;
    OnPage(std::move(page));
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
    response_.set_complete(finished || (attempt.phase() == pb::Attempt::ENDED && !attempt.awaits_logs()));
    response_.set_last(finished && number >= newest);
    response_.set_trouble(call_.services.engine.disk().Trouble());
    marked_incomplete_ = attempt.logs_incomplete() && response_.complete();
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

  Status AddStepSources(const pb::JobRecord& job, const pb::Attempt& attempt, logs::Query& query) {
    MUSTER_ASSIGN(*response_.mutable_step(),
                  FindStep(call_.services.engine.store(), job, request_.attempt(), request_.step()));
    const pb::Step& step = response_.step();
    response_.set_complete(step.has_ended_at());
    response_.set_last(step.has_ended_at());
    marked_incomplete_ = step.has_ended_at();
    for (const pb::Step::Part& part : step.parts()) {
      const pb::Replica& replica = attempt.replicas(static_cast<int>(part.position()));
      for (int local = 0; local < part.ranks_size(); ++local) {
        const uint32_t rank = part.ranks(local);
        const pb::Process process = local < part.processes_size() ? part.processes(local) : pb::Process();
        AddSource({call_.services.files.LogPath(job.id(), attempt, rank, step.number()),
                   rank,
                   {},
                   StoredLogSize(attempt, process)},
                  replica, replica.name() + (part.ranks_size() > 1 ? Format(":{}", local) : ""),
                  process.log_bytes(), query);
      }
    }
    return {};
  }

  // Unless the request leaves it out.
  void AddSource(logs::Source source, const pb::Replica& replica, const std::string& label,
                 uint64_t final_size, logs::Query& query) {
    const auto is_this = [&](const std::string& name) {
      return name == replica.name() || name == replica.role();
    };
    const bool all = request_.ranks().empty() && request_.replicas().empty();
    if (!all && std::ranges::none_of(request_.replicas(), is_this) &&
        std::ranges::count(request_.ranks(), source.rank) == 0)
      return;
    if (const auto offset = request_.offsets().find(source.rank); offset != request_.offsets().end())
      source.offset = offset->second;
    final_sizes_.push_back(final_size);
    pb::LogStream& stream = *response_.add_streams();
    stream.set_rank(source.rank);
    stream.set_label(label);
    stream.set_replica(replica.name());
    query.sources.push_back(std::move(source));
  }

  // Since it was read.
  [[nodiscard]] bool HasChanged() const {
    const auto job = FindJob(call_, request_.job());
    if (!job.ok() || job->last_event() != last_event_ || (job->id() == 0 && job->has_ended_at())) return true;
    return request_.step() != 0 &&
           std::ranges::count(job->attempt().steps(), request_.step(), &pb::Step::number) == 0;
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
    const Millis left = deadline_ - call_.services.loop.Now();
    const bool has_news =
        page.more || response_.complete() || !response_.pieces().empty() || !response_.events().empty();
    if (has_news || left <= Millis(0)) return reply_(std::move(response_));
    // Output cannot slip past, as its news queues behind this read; an event can.
    if (HasChanged()) return Try();
    call_.services.long_polls.Add({topics_}, left, [self = shared_from_this()](const auto&) { self->Try(); });
  }

  LogCall call_;
  pb::ReadLogsRequest request_;
  Reply<pb::ReadLogsResponse> reply_;
  Millis deadline_;
  uint64_t last_event_ = 0;
  std::vector<std::string> topics_;
  bool marked_incomplete_ = false;
  // Of each stream, where known.
  std::vector<uint64_t> final_sizes_;
  pb::ReadLogsResponse response_;
};

}  // namespace

Status ReadLogs(const LogCall& call, const pb::ReadLogsRequest& request,
                const Reply<pb::ReadLogsResponse>& reply) {
  constexpr int kMaxSelectors = 1000;
  if (request.ranks_size() + request.replicas_size() > kMaxSelectors) {
    return Invalid(Format("more than {} ranks and replicas are named", kMaxSelectors),
                   "name a role, or none for all");
  }
  std::make_shared<LogRead>(call, request, reply)->Try();
  return {};
}

}  // namespace muster::scheduler
