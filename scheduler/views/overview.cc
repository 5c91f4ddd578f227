#include "scheduler/views/overview.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/spec.h"
#include "scheduler/views/redaction.h"
#include "scheduler/views/views.h"

namespace muster::scheduler {
namespace {

using Cell = pb::Overview::Cell;
using Device = pb::Node::Device;

constexpr size_t kConcernNameWidth = 40;

void AddConcern(pb::Overview& overview, bool urgent, std::string text, std::string node, std::string job) {
  pb::Overview::Concern& concern = *overview.add_concerns();
  concern.set_urgent(urgent);
  concern.set_text(std::move(text));
  concern.set_node(std::move(node));
  concern.set_job(std::move(job));
}

std::string NameJob(const pb::JobRecord& job) {
  return Format("job {} ({}, of {})", core::LabelOf(job), Shorten(job.spec().name(), kConcernNameWidth),
                job.user());
}

class GpuTally {
 public:
  void Add(const Cell& cell) {
    ++uses_[cell.use()];
    ++total_;
    read_ += cell.has_percent() ? 1 : 0;
    percent_ += cell.percent();
  }

  [[nodiscard]] pb::Overview::Gpus Sum() const {
    pb::Overview::Gpus gpus;
    gpus.set_total(total_);
    gpus.set_free(uses_[Cell::FREE]);
    gpus.set_busy(uses_[Cell::BUSY]);
    gpus.set_idle(uses_[Cell::IDLE]);
    gpus.set_foreign(uses_[Cell::FOREIGN]);
    gpus.set_faulty(uses_[Cell::FAULTY]);
    gpus.set_out(uses_[Cell::OUT]);
    if (read_ > 0) gpus.set_percent(percent_ / read_);
    return gpus;
  }

 private:
  std::array<uint32_t, Cell::Use_ARRAYSIZE> uses_{};
  uint32_t total_ = 0;
  uint32_t read_ = 0;
  double percent_ = 0;
};

class OverviewBuilder {
 public:
  OverviewBuilder(const core::State& state, const Caller& caller, Millis idle_gpu_after)
      : state_(state), caller_(caller), idle_gpu_after_(idle_gpu_after) {}

  pb::Overview Run(const std::string& trouble) {
    overview_.set_cluster_id(state_.cluster.id());
    overview_.set_last_event(state_.cluster.last_event());
    if (!trouble.empty()) AddConcern(overview_, true, trouble, "", "");
    for (const auto& [name, node] : state_.nodes) AddNode(node);
    for (const auto& [what, nodes] : troubles_) {
      AddConcern(overview_, what.first,
                 Format("{}: {}", Shorten(CompressHostList(nodes), kConcernNameWidth), what.second), nodes[0],
                 "");
    }
    AddJobs();
    *overview_.mutable_gpus() = all_.Sum();
    for (const auto& [user, tally] : by_user_) {
      pb::Overview::Holder& holder = *overview_.add_holders();
      holder.set_user(user);
      *holder.mutable_gpus() = tally.Sum();
      holder.set_held(jobspec::InGpus(milligpus_by_user_[user]));
    }
    std::stable_sort(overview_.mutable_holders()->begin(), overview_.mutable_holders()->end(),
                     [](const auto& a, const auto& b) { return a.held() > b.held(); });
    return std::move(overview_);
  }

 private:
  void AddNode(const core::Node& node) {
    const pb::Node view = ViewOf(node, state_);
    pb::Overview::Tile& tile = *overview_.add_nodes();
    tile.set_name(view.name());
    tile.set_state(view.state());
    tile.set_reason(view.reason());
    tile.set_cpus(view.cpus());
    tile.set_cpus_allocated(view.cpus_allocated());
    tile.set_jobs(view.jobs_size());
    if (!view.gpus().empty()) tile.set_model(view.gpus(0).model());
    overview_.set_cpus(overview_.cpus() + view.cpus());
    overview_.set_cpus_allocated(overview_.cpus_allocated() + view.cpus_allocated());
    const auto note = [&](bool urgent, std::string text) {
      troubles_[{urgent, std::move(text)}].push_back(view.name());
    };
    if (view.state() == pb::NodeState::READY) {
      overview_.set_ready_nodes(overview_.ready_nodes() + 1);
      if (view.suspect()) note(false, "used last, after " + view.faults().rbegin()->message());
    } else {
      note(view.state() >= pb::NodeState::UNREACHABLE || !node.trouble.empty(),
           Lower(pb::NodeState::Value_Name(view.state())) +
               (view.reason() == "drained" ? "" : " (" + view.reason() + ")"));
    }
    for (const Device& gpu : view.gpus()) {
      Cell& cell = *tile.add_gpus();
      cell.set_use(UseOf(node, view, gpu));
      cell.set_job(gpu.job());
      cell.set_user(gpu.user());
      if (gpu.reading().has_utilization_percent()) cell.set_percent(gpu.reading().utilization_percent());
      all_.Add(cell);
      AddHolders(gpu, cell);
      if (cell.use() == Cell::IDLE) ++idle_by_job_[gpu.job()];
      if (gpu.state() == Device::FAULTY)
        note(true, Format("GPU {} is faulty ({})", gpu.index(), gpu.reason()));
      if (gpu.state() == Device::HELD)
        note(false, Format("GPUs are held by what is left of job {}", gpu.job()));
      if (gpu.state() == Device::NOT_READY && view.state() == pb::NodeState::READY)
        note(true, Format("GPU {} is not ready ({})", gpu.index(), gpu.reason()));
      if (gpu.state() == Device::FOREIGN) note(false, Format("GPU {}: {}", gpu.index(), gpu.reason()));
    }
  }

  void AddHolders(const Device& gpu, Cell& cell) {
    std::map<std::string, int64_t> parts;
    int64_t sum = 0;
    for (const Device::Tenant& tenant : gpu.tenants()) {
      const int64_t part = std::llround(tenant.share() * jobspec::kWholeGpu);
      parts[tenant.user()] += part;
      sum += part;
    }
    cell.set_tenants(gpu.tenants_size());
    cell.set_share(jobspec::InGpus(sum));
    if (gpu.state() != Device::ALLOCATED) return;
    if (parts.empty()) parts[gpu.user()] = jobspec::kWholeGpu;
    for (const auto& [user, part] : parts) {
      by_user_[user].Add(cell);
      milligpus_by_user_[user] += part;
    }
  }

  [[nodiscard]] Cell::Use UseOf(const core::Node& node, const pb::Node& view, const Device& gpu) const {
    if (gpu.state() == Device::FAULTY) return Cell::FAULTY;
    if (view.state() == pb::NodeState::DOWN) return Cell::OUT;
    if (gpu.state() == Device::FOREIGN) return Cell::FOREIGN;
    if (!gpu.has_job())
      return gpu.state() == Device::FREE && view.state() == pb::NodeState::READY ? Cell::FREE : Cell::OUT;
    const auto since = node.unused_since.find(gpu.uuid());
    const bool is_idle = node.connected && since != node.unused_since.end() &&
                         state_.now.monotonic - since->second >= idle_gpu_after_;
    return is_idle ? Cell::IDLE : Cell::BUSY;
  }

  void AddJobs() {
    std::vector<const pb::JobRecord*> stuck;
    overview_.set_waiting_jobs(state_.jobs.size() - state_.notable_jobs.size());
    for (const uint64_t id : state_.notable_jobs) {
      const pb::JobRecord& job = state_.jobs.at(id);
      if (core::IsArray(job)) {
        overview_.set_waiting_jobs(overview_.waiting_jobs() +
                                   std::ranges::count(job.elements(), jobspec::element::kUnstarted));
      } else if (job.state() == pb::JobState::PENDING) {
        overview_.set_waiting_jobs(overview_.waiting_jobs() + 1);
      } else if (!jobspec::IsFinal(job.state())) {
        overview_.set_running_jobs(overview_.running_jobs() + 1);
      }
      if (core::IsStuck(job)) stuck.push_back(&job);
      for (const pb::Finding& finding : job.attempt().findings()) {
        if (job.state() != pb::JobState::RUNNING || finding.kind() == pb::Finding::IDLE_GPUS) continue;
        AddConcern(overview_, finding.kind() == pb::Finding::STALL,
                   Format("{}: {}", NameJob(job), MessageFor(caller_, job, finding)), "", core::LabelOf(job));
      }
      if (const auto idle = job.has_allocation() ? idle_by_job_.find(core::LabelOf(job)) : idle_by_job_.end();
          idle != idle_by_job_.end()) {
        AddConcern(overview_, false,
                   Format("{} has left {} unused for over {}", NameJob(job), Count(idle->second, "GPU"),
                          FormatDuration(idle_gpu_after_)),
                   "", idle->first);
      }
    }
    if (stuck.empty()) return;
    const std::string others =
        stuck.size() > 1 ? Format("; nor can {}", Count(stuck.size() - 1, "other")) : "";
    AddConcern(overview_, false,
               Format("{} cannot start: {}{}", NameJob(*stuck[0]), stuck[0]->message(), others), "",
               core::LabelOf(*stuck[0]));
  }

  const core::State& state_;
  const Caller& caller_;
  Millis idle_gpu_after_;
  pb::Overview overview_;
  GpuTally all_;
  std::map<std::string, GpuTally> by_user_;
  std::map<std::string, int64_t> milligpus_by_user_;
  std::map<std::string, uint32_t> idle_by_job_;
  // Nodes, by whether it is urgent and what it is.
  std::map<std::pair<bool, std::string>, std::vector<std::string>> troubles_;
};

}  // namespace

pb::Overview MakeOverview(const Committed& committed, const Caller& caller, Millis idle_gpu_after) {
  return OverviewBuilder(committed.state, caller, idle_gpu_after).Run(committed.disk.Trouble());
}

Status AddRecentFailures(const store::Store& store, const Caller& caller, pb::Overview& overview) {
  constexpr size_t kLookedAt = 200;
  constexpr int kMaxFailures = 3;
  constexpr int kMaxConcerns = 50;
  const int64_t since = WallMicros() - std::chrono::microseconds(std::chrono::hours(1)).count();
  int failures = 0;
  MUSTER_TRY(store.VisitFinishedJobs(kLookedAt, [&](const pb::JobRecord& job) {
    if (job.state() == pb::JobState::FAILED && job.array() == 0 && ToMicros(job.ended_at()) >= since) {
      AddConcern(overview, false, Format("{} failed: {}", NameJob(job), MessageFor(caller, job)), "",
                 core::LabelOf(job));
      ++failures;
    }
    return failures < kMaxFailures;
  }));
  auto& concerns = *overview.mutable_concerns();
  std::stable_partition(concerns.begin(), concerns.end(),
                        [](const auto& concern) { return concern.urgent(); });
  overview.set_more_concerns(std::max(concerns.size() - kMaxConcerns, 0));
  concerns.erase(concerns.end() - overview.more_concerns(), concerns.end());
  return {};
}

GpuLoad LoadOf(const core::State& state, const pb::JobRecord& job) {
  GpuLoad load;
  double sum = 0;
  int read = 0;
  for (const pb::Placement& placement : job.allocation().placements()) {
    const auto node = state.nodes.find(placement.node());
    if (node == state.nodes.end() || !node->second.connected) continue;
    for (const std::string& uuid : placement.gpus()) {
      const auto reading = node->second.readings.find(uuid);
      if (reading == node->second.readings.end() || !reading->second.has_utilization_percent()) continue;
      sum += reading->second.utilization_percent();
      const auto& by_job = reading->second.memory_mib_by_job();
      load.memory_mib += static_cast<double>(by_job.contains(job.id()) ? by_job.at(job.id())
                                                                       : reading->second.memory_used_mib());
      ++read;
    }
  }
  if (read > 0) load.percent = sum / read;
  return load;
}

}  // namespace muster::scheduler
