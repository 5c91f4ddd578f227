#include "nodeagent/watch/survivor_watch.h"

#include "common/proto/gpu_readings.h"

namespace muster::agent {
namespace {

// The GPU of the rank that has failed may be among them, and has no process.
bool OnlyWait(const pb::Placement& placement, const GpuMonitor& gpus) {
  bool any_waits = false;
  for (const std::string& uuid : placement.gpus()) {
    const auto found = gpus.readings().find(uuid);
    if (found == gpus.readings().end() || found->second.processes() == 0) continue;
    if (!SeemsToWait(found->second)) return false;
    any_waits = true;
  }
  return any_waits;
}

}  // namespace

void SurvivorWatch::Include(const Replica& replica) {
  const pb::Placement& placement = replica.report().placement();
  // The reading of a shared GPU may show another job's kernel.
  if (placement.gpus().empty() || placement.gpu_share() > 0) return;
  if (keys_.empty()) LookLater();
  keys_.insert(KeyOf(replica.report().id()));
}

void SurvivorWatch::LookLater() {
  timer_.Start(std::chrono::seconds(1), [this] { gpus_.Refresh({}, [this] { Look(); }); });
}

void SurvivorWatch::Look() {
  std::erase_if(keys_, [&](const std::string& key) {
    const Replica* replica = replicas_.Find(key);
    return replica == nullptr || replica->has_ended();
  });
  for (const std::string& key : keys_) {
    Replica& replica = *replicas_.Find(key);
    replica.TellWhetherGpusWait(OnlyWait(replica.report().placement(), gpus_));
  }
  if (!keys_.empty()) LookLater();
}

}  // namespace muster::agent
