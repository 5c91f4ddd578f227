#include "nodeagent/peers/prefetches.h"

#include <sys/stat.h>

#include "common/logging/logging.h"

namespace muster::agent {

Prefetches::Prefetches(net::EventLoop& loop, Replicas::NodeContext node, GpuMonitor& gpus, net::Task on_done)
    : loop_(loop), node_(std::move(node)), gpus_(gpus), on_done_(std::move(on_done)) {
  node_.dir = DirName(node_.dir) + "/prefetch";
  // They may reset GPUs or end a user's processes, under a job that runs.
  node_.site.clear_prolog();
  node_.site.clear_epilog();
}

Replicas& Prefetches::Open() {
  if (replicas_) return *replicas_;
  if (mkdir(node_.dir.c_str(), 0711) == 0) chmod(node_.dir.c_str(), 0711);
  return replicas_.emplace(
      loop_, node_, gpus_,
      Replica::Listener{std::bind_front(&Prefetches::OnStatus, this), [](const Replica&) {}});
}

void Prefetches::Start() {
  if (NamesIn(node_.dir).empty()) return;
  if (const Status adopted = Open().Adopt(); !adopted.ok()) log::Warn("{}", adopted.error().Line());
  for (const auto& [key, replica] : Open().all()) count_ = std::max(count_, replica->report().id().attempt());
  EndAll();
}

void Prefetches::Begin(pb::Prepare order, const NodeResources& resources) {
  End(order.id().job());
  order.mutable_id()->set_attempt(++count_);
  Open().SetResources(resources);
  Open().Prepare(order);
}

void Prefetches::End(uint64_t job) {
  if (!replicas_) return;
  for (const auto& [key, replica] : replicas_->all()) {
    if (replica->report().id().job() == job) replica->has_ended() ? OnStatus(*replica) : replica->Stop({});
  }
}

void Prefetches::EndAll() {
  if (!replicas_) return;
  for (const auto& [key, replica] : replicas_->all()) End(replica->report().id().job());
}

void Prefetches::OnStatus(const Replica& replica) {
  loop_.Post([this, key = KeyOf(replica.report().id())] {
    Replica* own = Open().Find(key);
    if (own == nullptr) return;
    const pb::ReplicaStatus& status = own->report().status();
    if (status.phase() == pb::ReplicaStatus::PREPARED) own->Stop({});
    if (!own->has_ended()) return;
    if (!status.error().empty())
      log::Info("job {} will fetch its files when it starts: {}", own->report().id().job(), status.error());
    Open().Remove(key);
    on_done_();
  });
}

}  // namespace muster::agent
