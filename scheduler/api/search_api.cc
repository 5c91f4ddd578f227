#include "scheduler/api/search_api.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/views/overview.h"
#include "scheduler/views/redaction.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxSearchBytes = 256;
constexpr uint32_t kMaxSearchRows = 10'000;
constexpr size_t kSearchedFinished = 20'000;
// Each is a few milliseconds' work.
constexpr size_t kJobsPerSlice = 2000;
constexpr size_t kRowsPerSlice = 500;

struct JobFilter {
  [[nodiscard]] bool Passes(const pb::JobRecord& job) const {
    if (only_own && !caller.Owns(job)) return false;
    if (words.empty()) return true;
    const pb::JobSpec& spec = job.spec();
    const std::string label = core::LabelOf(job);
    const std::array<std::string_view, 8> fields = {
        label,
        spec.name(),
        job.user(),
        spec.project(),
        spec.queue(),
        pb::JobState::Value_Name(job.state()),
        job.state() == pb::JobState::PENDING ? "waiting" : "",
        job.reason() == pb::Reason::NONE ? std::string_view() : pb::Reason::Value_Name(job.reason())};
    return std::ranges::all_of(words, [&](const std::string& word) {
      const auto has_word = [&](std::string_view field) {
        return field.size() >= word.size() && Lower(field).find(word) != std::string::npos;
      };
      return std::ranges::any_of(fields, has_word) ||
             std::ranges::any_of(job.attempt().replicas(),
                                 [&](const pb::Replica& replica) { return Lower(replica.node()) == word; });
    });
  }

  Caller caller;
  bool only_own;
  std::vector<std::string> words = {};
};

using SortKey = std::tuple<int64_t, std::string_view, uint64_t>;
using KeyOf = SortKey (*)(const pb::JobRecord&);

Result<KeyOf> KeyFor(const std::string& order) {
  using Job = const pb::JobRecord&;
  static const std::map<std::string, KeyOf> keys = {
      {"state",
       [](Job job) {
         return SortKey(job.state() != pb::JobState::PENDING    ? 0
                        : job.reason() == pb::Reason::RESOURCES ? 1
                                                                : 2,
                        "", job.id());
       }},
      {"id", [](Job job) { return SortKey(0, "", job.id()); }},
      {"name", [](Job job) { return SortKey(0, job.spec().name(), job.id()); }},
      {"user", [](Job job) { return SortKey(0, job.user(), job.id()); }},
      {"gpus", [](Job job) { return SortKey(-jobspec::TotalMilligpus(job.spec()), "", job.id()); }},
      {"time", [](Job job) {
         return SortKey(job.has_started_at() ? job.started_at().seconds() : INT64_MAX, "", job.id());
       }}};
  const auto key = keys.find(order.empty() ? "state" : order);
  if (key != keys.end()) return key->second;
  return Invalid("there is no order " + Quoted(order), "they are state, id, name, user, gpus and time");
}

std::string CommandStart(const pb::JobSpec& spec) {
  constexpr size_t kLongest = 200;
  if (spec.roles().empty()) return "";
  std::string line;
  for (const std::string& word : spec.roles(0).command()) {
    if (line.size() > kLongest) break;
    line += (line.empty() ? "" : " ") + ShellQuote(Shorten(word, kLongest));
  }
  return Shorten(line, kLongest);
}

pb::JobRow RowOf(const Caller& caller, const pb::JobRecord& job) {
  pb::JobRow row;
  row.set_id(core::LabelOf(job));
  row.set_name(job.spec().name());
  row.set_user(job.user());
  row.set_project(job.spec().project());
  row.set_state(job.state());
  row.set_reason(job.reason());
  row.set_message(MessageFor(caller, job));
  if (caller.MayRead(job)) row.set_command(CommandStart(job.spec()));
  row.set_replicas(static_cast<uint32_t>(jobspec::CountReplicas(job.spec())));
  row.set_gpus(jobspec::InGpus(jobspec::TotalMilligpus(job.spec())));
  row.set_elements(static_cast<uint32_t>(job.elements().size()));
  *row.mutable_submitted_at() = job.submitted_at();
  if (job.has_started_at()) *row.mutable_started_at() = job.started_at();
  if (job.has_ended_at()) *row.mutable_ended_at() = job.ended_at();
  return row;
}

pb::JobRow LiveRowOf(SearchServices& services, const Committed& committed, const Caller& caller,
                     const pb::JobRecord& job) {
  pb::JobRow row = RowOf(caller, job);
  if (const auto percent = LoadOf(committed.state, job).percent)
    row.set_gpu_percent(static_cast<uint32_t>(*percent));
  if (job.state() != pb::JobState::PENDING) return row;
  pb::Job waiting;
  waiting.set_number(job.id());
  waiting.set_state(job.state());
  waiting.set_reason(job.reason());
  waiting.set_message(row.message());
  services.queue_forecast.Annotate(waiting);
  row.set_reason(waiting.reason());
  row.set_message(waiting.message());
  if (waiting.has_expected_start_at()) *row.mutable_expected_start_at() = waiting.expected_start_at();
  return row;
}

Result<pb::SearchJobsResponse> AddFinished(const store::Store& store, const JobFilter& filter, int limit,
                                           pb::SearchJobsResponse response) {
  std::set<std::string> listed;
  for (const pb::JobRow& row : response.jobs()) listed.insert(row.id());
  MUSTER_TRY(store.VisitFinishedJobs(kSearchedFinished, [&](const pb::JobRecord& job) {
    if (!filter.Passes(job) || listed.contains(core::LabelOf(job))) return true;
    response.set_more(response.jobs_size() == limit);
    if (!response.more()) *response.add_jobs() = RowOf(filter.caller, job);
    return !response.more();
  }));
  return response;
}

// Goes through the unfinished jobs in slices, and then makes the rows in slices. A job that changes meanwhile
// is sorted as it was and shown as it is.
class JobSearch : public std::enable_shared_from_this<JobSearch> {
 public:
  JobSearch(SearchServices& services, const pb::SearchJobsRequest& request, JobFilter filter, KeyOf key_of,
            Reply<pb::SearchJobsResponse> reply)
      : services_(services),
        filter_(std::move(filter)),
        key_of_(key_of),
        reply_(std::move(reply)),
        limit_(request.limit() == 0 ? 100 : std::min(request.limit(), kMaxSearchRows)),
        with_finished_(request.finished()),
        best_(Order{request.reverse()}) {}

  void Start() {
    services_.queue_forecast.WhenFresh(
        [self = shared_from_this()](const Committed&) { self->Later(&JobSearch::Scan); });
  }

 private:
  struct Order {
    bool operator()(const SortKey& a, const SortKey& b) const { return reverse ? b < a : a < b; }
    bool reverse;
  };

  void Later(void (JobSearch::*slice)(const Committed&)) {
    services_.engine.ReadInTurn(std::bind_front(slice, shared_from_this()));
  }

  void Scan(const Committed& committed) {
    const auto& jobs = committed.state.jobs;
    auto entry = jobs.upper_bound(scanned_);
    for (size_t seen = 0; entry != jobs.end() && seen < kJobsPerSlice; ++entry, ++seen) {
      scanned_ = entry->first;
      if (!filter_.Passes(entry->second)) continue;
      response_.set_unfinished(response_.unfinished() + 1);
      const SortKey key = key_of_(entry->second);
      if (best_.size() == limit_ && !best_.key_comp()(key, *best_.rbegin())) continue;
      best_.emplace(key);
      if (best_.size() > limit_) best_.erase(std::prev(best_.end()));
    }
    entry == jobs.end() ? AddRows(committed) : Later(&JobSearch::Scan);
  }

  void AddRows(const Committed& committed) {
    for (size_t added = 0; !best_.empty() && added < kRowsPerSlice; ++added) {
      const auto job = committed.state.jobs.find(std::get<uint64_t>(best_.extract(best_.begin()).value()));
      if (job != committed.state.jobs.end())
        *response_.add_jobs() = LiveRowOf(services_, committed, filter_.caller, job->second);
    }
    if (!best_.empty()) return Later(&JobSearch::AddRows);
    response_.set_more(response_.unfinished() > limit_);
    if (!with_finished_ || response_.more()) return reply_(std::move(response_));
    net::RunOn(
        services_.reader, services_.loop,
        [&store = services_.engine.store(), filter = filter_, limit = static_cast<int>(limit_),
         response = std::move(response_)] { return AddFinished(store, filter, limit, response); },
        reply_);
  }

  SearchServices& services_;
  JobFilter filter_;
  KeyOf key_of_;
  Reply<pb::SearchJobsResponse> reply_;
  size_t limit_;
  bool with_finished_;
  // The highest id that has been looked at.
  uint64_t scanned_ = 0;
  // The first jobs in the order so far. Unlike a SortKey, these own their texts.
  std::set<std::tuple<int64_t, std::string, uint64_t>, Order> best_;
  pb::SearchJobsResponse response_;
};

}  // namespace

Status SearchJobs(const SearchCall& call, const pb::SearchJobsRequest& request,
                  const Reply<pb::SearchJobsResponse>& reply) {
  if (request.text().size() > kMaxSearchBytes)
    return Invalid(Format("a search has at most {} bytes", kMaxSearchBytes));
  MUSTER_ASSIGN(const auto key_of, KeyFor(request.order()));
  JobFilter filter{call.caller, request.mine()};
  for (const std::string_view word : Split(request.text(), ' ')) {
    if (!word.empty()) filter.words.push_back(Lower(word));
  }
  std::make_shared<JobSearch>(call.services, request, std::move(filter), key_of, reply)->Start();
  return {};
}

}  // namespace muster::scheduler
