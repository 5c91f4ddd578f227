#include "scheduler/api/prometheus.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/version.h"
#include "scheduler/views/overview.h"

namespace muster::scheduler {
namespace {

std::string Label(std::string_view name, std::string_view value) {
  return Format("{}=\"{}\"", name, ReplaceAll(ReplaceAll(Printable(value), "\\", "\\\\"), "\"", "\\\""));
}

class MetricsPage {
 public:
  MetricsPage& Begin(const std::string& name, std::string_view help) {
    name_ = "muster_" + name;
    text_ += Format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                    name.ends_with("_total") ? "counter" : "gauge");
    return *this;
  }

  void Add(auto value, const std::string& labels = "") {
    text_ += Format("{}{} {}\n", name_, labels.empty() ? "" : "{" + labels + "}", value);
  }

  std::string Take() { return std::move(text_); }

 private:
  std::string name_;
  std::string text_;
};

void AddCapacity(const pb::Overview& overview, MetricsPage& page) {
  page.Begin("nodes", "Nodes by state.");
  for (int state = pb::NodeState::READY; state <= pb::NodeState::DOWN; ++state) {
    page.Add(std::ranges::count(overview.nodes(), state, &pb::Overview::Tile::state),
             Label("state", Lower(pb::NodeState::Value_Name(state))));
  }
  page.Begin("node_ready", "Whether the node takes jobs.");
  for (const auto& node : overview.nodes())
    page.Add(node.state() == pb::NodeState::READY ? 1 : 0, Label("node", node.name()));
  page.Begin("cpus", "CPUs that the nodes offer.").Add(overview.cpus());
  page.Begin("cpus_allocated", "CPUs that jobs hold.").Add(overview.cpus_allocated());
  page.Begin("gpus", "GPUs by use.");
  const pb::Overview::Gpus& gpus = overview.gpus();
  for (const auto& [use, count] : {std::pair("free", gpus.free()),
                                   {"busy", gpus.busy()},
                                   {"idle", gpus.idle()},
                                   {"foreign", gpus.foreign()},
                                   {"faulty", gpus.faulty()},
                                   {"out", gpus.out()}}) {
    page.Add(count, Label("use", use));
  }
  page.Begin("user_gpus", "GPUs that the user's jobs hold.");
  for (const auto& holder : overview.holders()) page.Add(holder.held(), Label("user", holder.user()));
}

void AddReadings(const core::State& state, MetricsPage& page) {
  using Reading = pb::GpuReading;
  const auto add = [&](const char* name, const char* help, auto has, auto value, double scale) {
    page.Begin(name, help);
    for (const auto& [node_name, node] : state.nodes) {
      for (const pb::Gpu& gpu : node.record.inventory().gpus()) {
        const auto reading = node.readings.find(gpu.uuid());
        if (!node.connected || reading == node.readings.end() || !(reading->second.*has)()) continue;
        page.Add(static_cast<double>((reading->second.*value)()) / scale,
                 Format("{},gpu=\"{}\"", Label("node", node_name), gpu.index()));
      }
    }
  };
  add("gpu_utilization_ratio", "How busy the GPU is.", &Reading::has_utilization_percent,
      &Reading::utilization_percent, 100);
  add("gpu_memory_used_bytes", "Memory in use on the GPU.", &Reading::has_memory_used_mib,
      &Reading::memory_used_mib, 1.0 / (1 << 20));
  add("gpu_temperature_celsius", "The GPU's temperature.", &Reading::has_temperature_c,
      &Reading::temperature_c, 1);
  add("gpu_clock_hertz", "The clock of the GPU's cores.", &Reading::has_clock_mhz, &Reading::clock_mhz, 1e-6);
  add("gpu_power_watts", "What the GPU draws.", &Reading::has_power_w, &Reading::power_w, 1);
}

void AddMembers(const replication::Leader& leader, MetricsPage& page) {
  using Member = pb::MemberStatus;
  const std::vector<Member> members = leader.Members();
  const auto add = [&](const char* name, const char* help, auto has, auto value) {
    page.Begin(name, help);
    for (const Member& member : members) {
      if (!std::invoke(has, member)) continue;
      page.Add(static_cast<uint64_t>(std::invoke(value, member)),
               Label("member", member.name()) + "," + Label("role", Lower(Member::Role_Name(member.role()))));
    }
  };
  const auto all = [](const Member&) { return true; };
  page.Begin("term", "Rises whenever a scheduler takes the lead.").Add(leader.term());
  add(
      "member_in_sync", "Whether the scheduler has all logs and files, and so may lead.",
      [](const Member& member) { return member.role() != Member::WITNESS; }, &Member::in_sync);
  add("member_lag_commits", "How far the scheduler's store is behind the leader's.", &Member::has_lag,
      &Member::lag);
  add("member_etcd_healthy", "Whether the member's etcd answers, as one of a majority.", all,
      &Member::etcd_healthy);
  add("member_troubles", "How many things are wrong with the member.", all, &Member::troubles_size);
}

}  // namespace

net::HttpResponse PrometheusText(const Committed& committed, const ConsoleServices& services) {
  const core::State& state = committed.state;
  const pb::Overview overview = MakeOverview(committed, {}, services.config.idle_gpu_after);
  MetricsPage page;
  page.Begin("build_info", "The scheduler's release.").Add(1, Label("version", kVersion));
  page.Begin("disk_full", "Whether the scheduler refuses jobs for lack of space.")
      .Add(committed.disk.Trouble().empty() ? 0 : 1);
  page.Begin("jobs", "Unfinished jobs.").Add(overview.running_jobs(), Label("state", "running"));
  page.Add(overview.waiting_jobs(), Label("state", "waiting"));
  page.Begin("jobs_ended_total", "Jobs that have ended, by outcome.");
  for (const auto outcome : {pb::JobState::SUCCEEDED, pb::JobState::FAILED, pb::JobState::CANCELLED}) {
    page.Add(services.utilization.Ended(outcome), Label("state", Lower(pb::JobState::Value_Name(outcome))));
  }
  Millis longest{};
  for (const auto& [id, group] : state.policy.queue_state().groups())
    longest = std::max(longest, Millis(WallMicros() / 1000) - group.submitted());
  page.Begin("longest_wait_seconds", "The age of the oldest job in the queue.").Add(longest.count() / 1000);
  AddCapacity(overview, page);
  AddReadings(state, page);
  if (services.leader != nullptr) AddMembers(*services.leader, page);
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = page.Take()};
}

}  // namespace muster::scheduler
