#include "scheduler/policy/suggestions.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "scheduler/policy/pass.h"
#include "scheduler/policy/queue_access.h"

namespace muster::policy {
namespace {

// Passes for one job.
constexpr int kMaxSuggestionTries = 120;

class Adviser {
 public:
  Adviser(const QueueState& real, const Supply& supply, uint64_t job, Person user, Millis now,
          pb::Explanation& into)
      : supply_(supply),
        now_(now),
        into_(into),
        user_(std::move(user)),
        own_(*real.GroupOf(job)->shape),
        with_(real.Excerpt(0)),
        without_(real.Excerpt(2 * real.groups().size())) {
    without_.Dequeue(job);
  }

  void Run() {
    SuggestLimit();
    if (own_.roles_size() == 1 && !SuggestSplit()) SuggestLess();
    pb::JobSpec spec = own_;
    spec.set_preemptible(true);
    if (!own_.preemptible() && Starts(spec))
      Add("as a preemptible job it would start now", {"--preemptible"});
    for (const auto& [name, queue] : with_.rules().queues) {
      spec = own_;
      spec.set_queue(name);
      spec.clear_priority();
      ApplyQueueDefaults(with_.rules(), spec);
      if (name != own_.queue() && Starts(spec))
        Add(Format("in queue {} it would start now{}", name,
                   queue.preemptible ? ", as a preemptible job" : ""),
            {"--queue", name});
    }
  }

 private:
  bool Starts(const pb::JobSpec& spec) {
    constexpr uint64_t kNewJob = UINT64_MAX;
    if (!Permit(with_.rules(), user_, spec, {.priority = true}).ok() || ++tries_ > kMaxSuggestionTries)
      return false;
    return std::ranges::all_of(std::array{&with_, &without_}, [&](QueueState* queue_state) {
      queue_state->Enqueue({kNewJob, user_.name, &spec, now_});
      queue_state->Refresh(supply_, now_);
      const std::optional<Decision> decision = Pass(*queue_state, supply_, now_).decision();
      queue_state->Dequeue(kNewJob);
      return decision && decision->kind == Decision::Kind::kStart && decision->job == kNewJob;
    });
  }

  void Add(const std::string& text, const std::vector<std::string>& options) {
    pb::Explanation::Suggestion& suggestion = *into_.add_suggestions();
    suggestion.set_text(text);
    suggestion.mutable_options()->Assign(options.begin(), options.end());
  }

  void SuggestLimit() {
    constexpr uint32_t kMinute = 60;
    constexpr uint32_t kHour = 3600;
    constexpr uint32_t kDay = 86400;
    for (const uint32_t limit :
         {14 * kDay,    7 * kDay,     3 * kDay,    2 * kDay,    kDay,    12 * kHour,   8 * kHour,
          6 * kHour,    4 * kHour,    3 * kHour,   2 * kHour,   kHour,   45 * kMinute, 30 * kMinute,
          20 * kMinute, 10 * kMinute, 5 * kMinute, 2 * kMinute, kMinute, 30U,          10U}) {
      if (own_.time_limit_s() != 0 && limit >= own_.time_limit_s()) continue;
      pb::JobSpec spec = own_;
      // The gap shrinks while its user reads this.
      spec.set_time_limit_s(limit + std::clamp(limit / 20, 5U, 5 * kMinute));
      if (!Starts(spec)) continue;
      // In a form that sbatch takes too.
      return Add(
          Format("with a time limit of {} it would start now", FormatDuration(std::chrono::seconds(limit))),
          {"--time", Format("{}:{:02}:{:02}", limit / kHour, limit / kMinute % kMinute, limit % kMinute)});
    }
  }

  bool TryShape(uint32_t replicas, uint32_t gpus) {
    pb::JobSpec spec = own_;
    pb::RoleSpec& role = *spec.mutable_roles(0);
    role.set_replicas(replicas);
    role.set_gpus(gpus);
    if (role.gpu_share() > 0 && gpus != 1) return false;
    if (!Starts(spec)) return false;
    std::vector<std::string> options = {role.spread() ? "--nodes" : "--replicas", std::to_string(replicas)};
    if (gpus > 0)
      options.insert(options.end(), {"--gpus-per-node",
                                     Format("{}{}{}", role.gpu_type(), role.gpu_type().empty() ? "" : ":",
                                            jobspec::FormatGpus(jobspec::InGpus(jobspec::Milligpus(role))))});
    Add(Format("{}{} would start now", Count(replicas, role.spread() ? "node" : "replica"),
               gpus > 0 ? " x " + jobspec::CountGpus(jobspec::Milligpus(role)) : ""),
        options);
    return true;
  }

  // The same GPUs, on as few nodes as will do.
  bool SuggestSplit() {
    const pb::RoleSpec& role = own_.roles(0);
    const uint32_t total = role.replicas() * role.gpus();
    for (uint32_t replicas = 1; replicas <= std::min<size_t>(total, supply_.hosts.size()); ++replicas) {
      if (replicas != role.replicas() && total % replicas == 0 && TryShape(replicas, total / replicas))
        return true;
    }
    return false;
  }

  void SuggestLess() {
    const pb::RoleSpec& role = own_.roles(0);
    std::vector<std::pair<uint32_t, uint32_t>> shapes;
    for (uint32_t replicas = role.replicas(); replicas > 0;
         replicas = replicas > 8 ? replicas / 2 : replicas - 1) {
      for (uint32_t gpus = role.gpus(); gpus > 0; gpus /= 2) shapes.emplace_back(replicas, gpus);
      if (role.gpus() == 0) shapes.emplace_back(replicas, 0);
    }
    std::ranges::stable_sort(shapes, std::greater(),
                             [](const auto& shape) { return shape.first * std::max(shape.second, 1U); });
    pb::JobSpec spec = own_;
    for (uint32_t cpus = role.cpus() / 2; cpus > 0; cpus /= 2) {
      spec.mutable_roles(0)->set_cpus(cpus);
      if (Starts(spec))
        return Add(Format("with {} each it would start now", Count(cpus, "CPU")),
                   {"--cpus", std::to_string(cpus)});
    }
    spec = own_;
    for (uint64_t memory = role.memory_mib() / 2; memory > 0 && memory >= role.memory_mib() / 8;
         memory /= 2) {
      spec.mutable_roles(0)->set_memory_mib(memory);
      if (Starts(spec))
        return Add(Format("with {} each it would start now", FormatMebibytes(memory)),
                   {"--mem", Format("{}M", memory)});
    }
    for (const auto& [replicas, gpus] : std::span(shapes).subspan(1)) {
      if (TryShape(replicas, gpus)) return;
    }
  }

  const Supply& supply_;
  Millis now_;
  pb::Explanation& into_;
  Person user_;
  pb::JobSpec own_;
  QueueState with_;
  QueueState without_;
  int tries_ = 0;
};

}  // namespace

void Suggest(const QueueState& real, const Supply& supply, uint64_t job, const Person& user, Millis now,
             pb::Explanation& into) {
  Adviser(real, supply, job, user, now, into).Run();
}

}  // namespace muster::policy
