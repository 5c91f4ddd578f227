#include "nodeagent/daemon/node_gpus.h"

#include <algorithm>

#include "common/logging/logging.h"

namespace muster::agent {

NodeGpus::NodeGpus(net::EventLoop& loop, const Config& config, const Replicas::NodeContext& node_context,
                   Replicas& replicas, Listener listener)
    : config_(config),
      node_context_(node_context),
      replicas_(replicas),
      listener_(std::move(listener)),
      roster_(loop, config.gpus, GpusNote(config), [this] { return OnListing(); }),
      monitor_(loop, config.gpus, node_context.boot_id, node_context.cgroups.dirs().contains("devices"),
               {.holders = [this] { return replicas_.GpuHolders(); },
                .on_news = listener_.on_news,
                .on_stale = [this] { roster_.List(); },
                .on_notice = listener_.on_notice,
                .on_overuse =
                    [this](const Overuse& overuse) {
                      if (Replica* replica = replicas_.Find(overuse.replica))
                        replica->Halt(pb::Reason::OVER_GPU_SHARE, overuse.why);
                    }}),
      patience_(loop) {}

void NodeGpus::Start(net::Task done) {
  on_started_ = std::move(done);
  Offer();
  // Well within the time after which the scheduler gives up this node's running jobs.
  patience_.Start(std::chrono::seconds(6), [this] { FinishStart(); });
  roster_.List();
}

void NodeGpus::FinishStart() {
  patience_.Cancel();
  if (const net::Task done = std::exchange(on_started_, {})) done();
}

void NodeGpus::Offer() {
  NodeResources resources = ChooseResources(config_.name, config_.overrides, cpus_, roster_.listing());
  pb::Inventory& inventory = resources.inventory;
  for (const std::string& limit : cgroups::LimitsOf(node_context_.cgroups)) {
    if (limit != "cpus" || !resources.cpus.empty()) inventory.add_limits(limit);
  }
  if (const auto bytes = LowMemoryLock(); bytes && !inventory.gpus().empty())
    inventory.add_warnings(Format("memlock is {}, too low for RDMA", FormatBytes(*bytes)));
  inventory.set_can_reboot(!config_.reboot_command.empty());
  inventory.set_limits_ssh(config_.limits_ssh);
  replicas_.SetResources(std::move(resources));
}

bool NodeGpus::OnListing() {
  const pb::Inventory before = replicas_.resources().inventory;
  Offer();
  const NodeResources& resources = replicas_.resources();
  monitor_.Watch(resources.host, resources.gpus);
  if (on_started_) {
    std::set<std::string> uuids;
    for (const pb::HostGpu& gpu : resources.gpus) uuids.insert(gpu.about().uuid());
    monitor_.Refresh(std::move(uuids), [this] { FinishStart(); });
  }
  const bool has_changed = resources.inventory.SerializeAsString() != before.SerializeAsString();
  if (has_changed || on_started_) {
    for (const std::string& warning : resources.inventory.warnings()) log::Warn("{}", warning);
  }
  if (has_changed && !on_started_) listener_.on_inventory();
  const bool is_amiss = std::ranges::any_of(resources.gpus, &pb::HostGpu::is_missing) ||
                        std::ranges::any_of(resources.inventory.warnings(), [](const std::string& warning) {
                          return !warning.starts_with("memlock");
                        });
  // A listing would get in the way of a reset. The card's return to service brings one.
  return is_amiss && !monitor_.has_let_go();
}

}  // namespace muster::agent
