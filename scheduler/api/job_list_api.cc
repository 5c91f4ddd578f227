#include "scheduler/api/job_list_api.h"

#include <algorithm>

#include "common/base/text.h"
#include "jobspec/model/spec.h"
#include "scheduler/views/redaction.h"
#include "scheduler/views/views.h"

namespace muster::scheduler {
namespace {

constexpr uint32_t kMaxPageJobs = 1000;
constexpr size_t kMaxPageBytes = size_t{4} << 20;
// How many jobs one page may look at, whether or not they match: in memory, and in the store.
constexpr size_t kMaxPageScan = 5000;
constexpr size_t kMaxPageReads = 1100;

class JobPage {
 public:
  JobPage(const JobListCall& call, const Committed& committed, const pb::ListJobsRequest& request)
      : call_(call),
        committed_(committed),
        request_(request),
        size_(request.page_size() == 0 ? kMaxPageJobs : std::min(request.page_size(), kMaxPageJobs)),
        all_(request.all() || std::ranges::any_of(request.states(), [](int state) {
               return jobspec::IsFinal(static_cast<pb::JobState::Value>(state));
             })) {}

  Result<pb::ListJobsResponse> Fill() && {
    const auto after = request_.page_token().empty() ? 0 : ParseDigits(request_.page_token());
    if (!after) return Invalid(Quoted(request_.page_token()) + " is not a page token");
    MUSTER_ASSIGN(const bool has_more,
                  all_ || !request_.array().empty() ? FromStore(*after) : FromCore(*after));
    if (has_more) response_.set_next_page_token(std::to_string(next_));
    return std::move(response_);
  }

 private:
  bool FromCore(uint64_t after) {
    const auto& jobs = committed_.state.jobs;
    auto entry = jobs.upper_bound(after);
    for (; entry != jobs.end() && !IsFull(); ++entry) Consider(entry->second);
    return entry != jobs.end();
  }

  Result<bool> FromStore(uint64_t after) {
    const store::Store& store = committed_.store;
    const bool by_index = !request_.array().empty();
    MUSTER_ASSIGN(const pb::JobRecord array, by_index ? FindJob(call_, request_.array()) : pb::JobRecord());
    // Most are wanted, as a rule.
    const size_t limit = std::min<size_t>(size_t{5} * size_ + 100, kMaxPageReads);
    MUSTER_ASSIGN(const std::vector<uint64_t> ids,
                  by_index ? store.ElementIds(array.id(), after, limit) : store.JobIds(after, limit));
    while (seen_ < ids.size() && !IsFull()) {
      MUSTER_ASSIGN(const pb::JobRecord job, store.Job(ids[seen_]));
      Consider(job);
    }
    return seen_ < ids.size() || seen_ == limit;
  }

  [[nodiscard]] bool IsFull() const {
    return std::cmp_equal(response_.jobs_size() + response_.lines_size(), size_) || bytes_ >= kMaxPageBytes ||
           seen_ == kMaxPageScan;
  }

  [[nodiscard]] bool Matches(const pb::JobRecord& job) const {
    if (request_.mine() && request_.user().empty() && !call_.caller.Owns(job)) return false;
    const auto passes = [](const std::string& wanted, const std::string& actual) {
      return wanted.empty() || wanted == actual;
    };
    return passes(request_.user(), job.user()) && passes(request_.project(), job.spec().project()) &&
           passes(request_.name(), job.spec().name()) && (all_ || !job.has_ended_at()) &&
           (request_.states().empty() || std::ranges::count(request_.states(), job.state()) != 0);
  }

  void Consider(const pb::JobRecord& job) {
    ++seen_;
    // With an array, the page token is an index.
    next_ = request_.array().empty() ? job.id() : job.array_index() + 1;
    if (!Matches(job)) return;
    if (request_.brief()) {
      bytes_ += job.elements().size();
      pb::JobLine& line = *response_.add_lines();
      WriteLine(job, line);
      return call_.services.queue_forecast.Annotate(job, line);
    }
    bytes_ += job.ByteSizeLong();
    pb::Job view = ViewOf(job);
    call_.services.queue_forecast.Annotate(view);
    *response_.add_jobs() = ViewFor(call_.caller, job, std::move(view));
  }

  const JobListCall& call_;
  const Committed& committed_;
  const pb::ListJobsRequest& request_;
  const uint32_t size_;
  const bool all_;
  pb::ListJobsResponse response_;
  size_t seen_ = 0;
  size_t bytes_ = 0;
  uint64_t next_ = 0;
};

}  // namespace

Status ListJobs(const JobListCall& call, const pb::ListJobsRequest& request,
                const Reply<pb::ListJobsResponse>& reply) {
  // Until then the core may have jobs that a crash would undo.
  call.services.queue_forecast.WhenFresh([call, request, reply](const Committed& committed) {
    reply(JobPage(call, committed, request).Fill());
  });
  return {};
}

}  // namespace muster::scheduler
