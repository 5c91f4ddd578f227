#include "scheduler/api/search_api.h"

#include <algorithm>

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

struct JobFilter {
  [[nodiscard]] bool Passes(const pb::JobRecord& job) const {
    if (only_own && !caller.Owns(job)) return false;
    if (words.empty()) return true;
    const pb::JobSpec& spec = job.spec();
    const std::string text = Lower(Format(
        "{} {} {} {} {} {} {}", core::LabelOf(job), spec.name(), job.user(), spec.project(), spec.queue(),
        job.state() == pb::JobState::PENDING ? "pending waiting" : pb::JobState::Value_Name(job.state()),
        job.reason() == pb::Reason::NONE ? "" : pb::Reason::Value_Name(job.reason())));
    return std::ranges::all_of(words, [&](const std::string& word) {
      return text.find(word) != std::string::npos ||
             std::ranges::any_of(job.attempt().replicas(),
                                 [&](const pb::Replica& replica) { return Lower(replica.node()) == word; });
    });
  }

  Caller caller;
  bool only_own;
  std::vector<std::string> words = {};
};

using SortKey = std::tuple<int64_t, std::string_view, uint64_t>;

Result<SortKey (*)(const pb::JobRecord&)> KeyFor(const std::string& order) {
  using Job = const pb::JobRecord&;
  static const std::map<std::string, SortKey (*)(Job)> keys = {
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
  call.services.engine.WhenCommitted(
      [&services = call.services, request, reply, key_of, filter](const Committed& committed) {
        const auto limit =
            static_cast<int>(request.limit() == 0 ? 100 : std::min(request.limit(), kMaxSearchRows));
        std::vector<std::pair<SortKey, const pb::JobRecord*>> found;
        for (const auto& [id, job] : committed.state.jobs) {
          if (filter.Passes(job)) found.emplace_back(key_of(job), &job);
        }
        const auto end = found.begin() + std::min<ptrdiff_t>(limit, std::ssize(found));
        std::partial_sort(found.begin(), end, found.end(),
                          [&](const auto& a, const auto& b) { return request.reverse() ? b < a : a < b; });
        pb::SearchJobsResponse response;
        response.set_unfinished(found.size());
        response.set_more(end != found.end());
        for (const auto& [key, job] : std::span(found.begin(), end))
          *response.add_jobs() = LiveRowOf(services, committed, filter.caller, *job);
        if (!request.finished() || response.more()) return reply(std::move(response));
        net::RunOn(
            services.reader, services.loop,
            [&store = services.engine.store(), filter, limit, response] {
              return AddFinished(store, filter, limit, response);
            },
            reply);
      });
  return {};
}

}  // namespace muster::scheduler
