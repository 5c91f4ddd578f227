#include "scheduler/replay/replay.h"

#include <algorithm>
#include <numeric>

#include "common/base/format.h"
#include "scheduler/core/core.h"
#include "scheduler/policy/forecast.h"

namespace muster::replay {
namespace {

constexpr int64_t kLargeJobGpus = 16;
constexpr size_t kSampledJobs = 500;
constexpr uint32_t kCpusPerGpu = 8;
constexpr const char* kClusterId = "replay";

int64_t LimitOf(const TraceJob& job, Limits limits) {
  if (job.time_limit_s > 0 || limits == Limits::kNone) return job.time_limit_s;
  if (limits != Limits::kRounded)
    return std::max<int64_t>(job.duration_s * (limits == Limits::kExact ? 1 : 3), 1);
  const int64_t least = (job.duration_s * 3 + 1) / 2;
  for (const int64_t hours : {1, 4, 12, 24, 3 * 24, 7 * 24, 14 * 24, 30 * 24, 90 * 24}) {
    if (hours * 3600 >= least) return hours * 3600;
  }
  return least;
}

core::Submit ToSubmit(const TraceJob& job, const Setup& setup) {
  core::Submit submit{job.user, {}, {}};
  submit.spec.set_name("job");
  submit.spec.set_runtime("plain");
  submit.spec.set_project(job.project);
  submit.spec.set_queue(job.queue);
  int64_t limit = LimitOf(job, setup.limits);
  const auto queue = setup.rules.queues.find(job.queue.empty() ? "default" : job.queue);
  const int64_t longest = queue == setup.rules.queues.end() ? 0 : queue->second.max_time.count() / 1000;
  // A limit that is made up is one that its user could have given.
  if (job.time_limit_s == 0 && longest > 0 && longest >= job.duration_s) limit = std::min(limit, longest);
  submit.spec.set_time_limit_s(static_cast<uint32_t>(limit));
  pb::RoleSpec& role = *submit.spec.add_roles();
  role.set_name("node");
  role.set_spread(true);
  role.set_replicas(static_cast<uint32_t>(
      std::max<int64_t>((job.gpus + setup.gpus_per_node - 1) / setup.gpus_per_node, 1)));
  role.set_gpus(static_cast<uint32_t>(std::min(job.gpus, setup.gpus_per_node)));
  role.add_command("true");
  return submit;
}

core::Settings SettingsOf(const Setup& setup) {
  // The nodes send no heartbeats.
  return {.node_timeout = std::chrono::years(10'000),
          .max_jobs_per_user = UINT32_MAX,
          .files_dir = "/files",
          .shared_paths = {"/"},
          .rules = setup.rules};
}

core::Snapshot EmptyCluster() {
  core::Snapshot snapshot;
  snapshot.cluster.set_id(kClusterId);
  return snapshot;
}

// By nearest rank.
double Percentile(std::vector<int64_t> values, size_t percent) {
  const auto at = values.begin() + static_cast<ptrdiff_t>((values.size() * percent + 99) / 100 - 1);
  std::ranges::nth_element(values, at);
  return static_cast<double>(*at);
}

class Player {
 public:
  Player(const Trace& trace, const Setup& setup)
      : trace_(trace), setup_(setup), core_(SettingsOf(setup), EmptyCluster(), 0, {}) {}

  // At each moment all that ends does, then all that arrives, and then the core plans.
  Result<pb::Replay> Run() {
    for (int64_t node = 0; node < setup_.nodes; ++node) MUSTER_TRY(Join(Format("node-{}", node)));
    for (auto next = trace_.jobs.begin(); next != trace_.jobs.end() || !ends_.empty();) {
      now_s_ = std::min(next == trace_.jobs.end() ? INT64_MAX : next->submit_s,
                        ends_.empty() ? INT64_MAX : ends_.begin()->first);
      while (!ends_.empty() && ends_.begin()->first == now_s_) MUSTER_TRY(End(ends_.begin()->second, false));
      const size_t earlier = accepted_.size();
      for (; next != trace_.jobs.end() && next->submit_s == now_s_; ++next) MUSTER_TRY(Submit(*next));
      MUSTER_TRY(Settle());
      if (setup_.checks_forecasts) NoteExpectedStarts(earlier + 1);
    }
    if (accepted_.empty()) return Invalid("every job of " + trace_.name + " is refused");
    if (core_.state().jobs.empty()) return Sum();
    const auto& [id, job] = *core_.state().jobs.begin();
    return Invalid(
        Format("{}:{}: this job never starts: {}", trace_.name, accepted_[id - 1]->line, job.message()));
  }

 private:
  struct Stay {
    int64_t start_s;
    int64_t end_s;
    std::vector<std::pair<std::string, pb::ReplicaId>> replicas = {};
  };

  [[nodiscard]] core::Now Now() const { return {std::chrono::seconds(now_s_), now_s_ * 1'000'000}; }

  Status Join(const std::string& node) {
    pb::AgentMessage message;
    message.set_cluster_id(kClusterId);
    message.mutable_hello()->set_protocol(pb::Protocol::CURRENT);
    pb::Inventory& inventory = *message.mutable_hello()->mutable_inventory();
    inventory.set_cpus(kCpusPerGpu * static_cast<uint32_t>(setup_.gpus_per_node));
    for (int64_t gpu = 0; gpu < setup_.gpus_per_node; ++gpu)
      inventory.add_gpus()->set_uuid(std::to_string(gpu));
    return core_.Apply(core::FromAgent{node, std::move(message)}, Now());
  }

  Status Submit(const TraceJob& job) {
    if (const Status submitted = core_.Apply(ToSubmit(job, setup_), Now()); !submitted.ok()) {
      const std::string why = Format("{}:{}: {}", trace_.name, job.line, submitted.error().message);
      if (!setup_.on_refusal) return Invalid(why, "change --nodes or --gpus, or give queues with --config");
      setup_.on_refusal(why);
      return {};
    }
    accepted_.push_back(&job);
    waits_.push_back(-1);
    return {};
  }

  // For a sample of the waiting jobs from `first_id` on.
  void NoteExpectedStarts(uint64_t first_id) {
    std::optional<policy::Forecast> forecast;
    for (uint64_t id = first_id; id <= accepted_.size(); ++id) {
      if (waits_[id - 1] >= 0 || id % (1 + trace_.jobs.size() / kSampledJobs) != 0) continue;
      const core::State& state = core_.state();
      if (!forecast)
        forecast = policy::Foresee(state.policy.queue_state(), state.supply, std::chrono::seconds(now_s_));
      ++sampled_;
      if (const auto start = forecast->starts.find(id); start != forecast->starts.end())
        expected_waits_[id] = start->second / std::chrono::seconds(1) - now_s_;
    }
  }

  [[nodiscard]] pb::Replay::ExpectedStarts SumExpectedStarts() const {
    pb::Replay::ExpectedStarts sum;
    sum.set_sampled(sampled_);
    sum.set_foreseen(expected_waits_.size());
    if (expected_waits_.empty()) return sum;
    std::vector<int64_t> errors;
    std::vector<int64_t> waits;
    for (const auto& [id, expected] : expected_waits_) {
      waits.push_back(waits_[id - 1]);
      errors.push_back(std::abs(expected - waits.back()));
    }
    sum.set_p50_error_s(Percentile(std::move(errors), 50));
    sum.set_p50_wait_s(Percentile(std::move(waits), 50));
    return sum;
  }

  // Up to the last submission or, if all come at once, to now.
  [[nodiscard]] int64_t Window() const {
    return trace_.jobs.back().submit_s > 0 ? trace_.jobs.back().submit_s : now_s_;
  }

  Status Settle() {
    for (bool answered = true; std::exchange(answered, false);) {
      core_.Plan(Now(), SIZE_MAX);
      for (const auto& [node, message] : core_.TakeEffects().messages) {
        if (message.has_start()) OnStart(node, message.start());
        if (message.has_prepare())
          MUSTER_TRY(Report(node, message.prepare().id(), pb::ReplicaStatus::PREPARED));
        if (message.has_stop()) MUSTER_TRY(OnStop(node, message.stop().id()));
        answered |= message.has_prepare() || message.has_stop();
      }
    }
    return {};
  }

  void OnStart(const std::string& node, const pb::Start& start) {
    const uint64_t id = start.id().job();
    const TraceJob& job = *accepted_[id - 1];
    const int64_t length =
        std::min<int64_t>(job.duration_s, start.time_limit_s() > 0 ? start.time_limit_s() : INT64_MAX);
    running_.try_emplace(id, Stay{now_s_, now_s_ + length})
        .first->second.replicas.emplace_back(node, start.id());
    ends_.emplace(now_s_ + length, id);
    if (waits_[id - 1] < 0) waits_[id - 1] = now_s_ - job.submit_s;
  }

  // A job that is preempted starts over.
  Status OnStop(const std::string& node, const pb::ReplicaId& id) {
    return running_.contains(id.job()) ? End(id.job(), true) : Report(node, id, pb::ReplicaStatus::GONE);
  }

  Status End(uint64_t id, bool prompted) {
    const Stay stay = std::move(running_.extract(id).mapped());
    ends_.erase({stay.end_s, id});
    const int64_t window = Window();
    busy_s_ += static_cast<double>(accepted_[id - 1]->gpus) *
               static_cast<double>(std::min(now_s_, window) - std::min(stay.start_s, window));
    for (const auto& [node, replica] : stay.replicas)
      MUSTER_TRY(Report(node, replica, pb::ReplicaStatus::ENDED, prompted));
    return {};
  }

  Status Report(const std::string& node, const pb::ReplicaId& id, pb::ReplicaStatus::Phase phase,
                bool prompted = false) {
    pb::AgentMessage message;
    pb::ReplicaReport& report = *message.mutable_report();
    *report.mutable_id() = id;
    report.mutable_status()->set_phase(phase);
    if (phase == pb::ReplicaStatus::ENDED) {
      pb::Process& process = *report.mutable_status()->add_processes();
      process.set_exit_code(0);
      process.set_prompted(prompted);
      report.set_logs_stored(true);
    }
    return core_.Apply(core::FromAgent{node, std::move(message)}, Now());
  }

  [[nodiscard]] pb::Replay Sum() const {
    const auto mean = [](const std::vector<int64_t>& values) {
      return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    };
    std::vector<int64_t> large;
    for (size_t at = 0; at < waits_.size(); ++at) {
      if (accepted_[at]->gpus >= kLargeJobGpus) large.push_back(waits_[at]);
    }
    pb::Replay sum;
    sum.set_jobs(waits_.size());
    sum.set_mean_wait_s(mean(waits_));
    sum.set_p50_wait_s(Percentile(waits_, 50));
    sum.set_p99_wait_s(Percentile(waits_, 99));
    sum.set_max_wait_s(Percentile(waits_, 100));
    if (!large.empty()) sum.set_mean_wait_large_s(mean(large));
    const double capacity =
        static_cast<double>(setup_.nodes * setup_.gpus_per_node) * static_cast<double>(Window());
    sum.set_utilization(capacity > 0 ? busy_s_ / capacity : 0);
    if (setup_.checks_forecasts) *sum.mutable_expected_starts() = SumExpectedStarts();
    return sum;
  }

  const Trace& trace_;
  const Setup& setup_;
  core::Core core_;
  int64_t now_s_ = 0;
  // Job 1 is the first of these, and of the waits.
  std::vector<const TraceJob*> accepted_;
  std::map<uint64_t, Stay> running_;
  std::set<std::pair<int64_t, uint64_t>> ends_;
  std::vector<int64_t> waits_;
  double busy_s_ = 0;
  uint64_t sampled_ = 0;
  // By job, in seconds.
  std::map<uint64_t, int64_t> expected_waits_;
};

}  // namespace

Result<pb::Replay> Replay(const Trace& trace, const Setup& setup) { return Player(trace, setup).Run(); }

}  // namespace muster::replay
