#include "scheduler/peers/prefetcher.h"

#include "common/base/timestamps.h"
#include "jobspec/launch/replica_orders.h"
#include "scheduler/core/attempts.h"
#include "scheduler/data/save_merger.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMostPrefetches = 8;
// The nodes that are kept for a job may change with each job that ends.
constexpr Millis kShortestPrefetch = std::chrono::minutes(1);
constexpr uint64_t kPrefetchMemoryMib = 4096;

bool HasSomethingToFetch(const pb::JobSpec& spec) {
  return !spec.data().empty() || !spec.requirements().empty() || !spec.packages().empty() ||
         std::ranges::any_of(spec.roles(), [](const pb::RoleSpec& role) { return !role.image().empty(); });
}

std::vector<std::string> NodesKeptFor(const core::State& state, const policy::Group& group) {
  std::vector<std::string> nodes;
  if (group.claim) {
    for (const pb::Placement& placement : group.claim->placements()) nodes.push_back(placement.node());
    return nodes;
  }
  size_t at = 0;
  for (const auto& [name, host] : state.supply.hosts) {
    if (std::ranges::binary_search(group.kept_nodes, at++)) nodes.push_back(name);
  }
  return nodes;
}

pb::Prepare OrderToPrefetch(const pb::JobRecord& job, int position, bool spans_hosts) {
  pb::Prepare prepare = jobspec::PrepareOrder(job, position);
  prepare.set_is_prefetch(true);
  prepare.clear_program();
  prepare.clear_setup();
  prepare.clear_warm();
  prepare.clear_ports();
  prepare.clear_links();
  prepare.clear_reaches_peers();
  prepare.clear_make_dirs();
  prepare.clear_memory_uncapped();
  prepare.clear_files();
  prepare.mutable_files()->set_spans_hosts(spans_hosts);
  prepare.mutable_placement()->set_memory_mib(kPrefetchMemoryMib);
  return prepare;
}

}  // namespace

Prefetcher::Prefetcher(net::Executor& loop, Engine& engine, BlobNodes& nodes)
    : loop_(loop), engine_(engine), nodes_(nodes), timer_(loop) {
  engine.Observe([this](const Committed& committed, const core::Effects&) {
    if (!committed.state.policy.queue_state().groups().empty()) LookLater();
  });
}

const pb::JobRecord* Prefetcher::GangOf(uint64_t job, const std::string& attempt_uid) const {
  if (attempt_uid != kPrefetchUid) return FindAttempt(engine_, job, attempt_uid);
  return prefetches_.contains(job) ? &prefetches_.at(job).job : nullptr;
}

void Prefetcher::LookLater() {
  if (!std::exchange(is_due_, true)) timer_.Start(std::chrono::seconds(1), [this] { Look(); });
}

void Prefetcher::Look() {
  is_due_ = false;
  const core::State& state = engine_.uncommitted();
  std::vector<uint64_t> over;
  for (const auto& [id, prefetch] : prefetches_) {
    if (!state.jobs.contains(id) || !MayPrefetch(state, state.jobs.at(id)) || state.jobs.at(id).held())
      over.push_back(id);
  }
  for (const uint64_t id : over) End(id);
  for (const auto& [key, group] : state.policy.queue_state().groups()) {
    if (group.line.empty() || (group.kept_nodes.empty() && !group.claim)) continue;
    const auto job = state.jobs.find(group.first());
    if (job == state.jobs.end() || !HasSomethingToFetch(job->second.spec()) ||
        !MayPrefetch(state, job->second))
      continue;
    std::vector<std::string> nodes = NodesKeptFor(state, group);
    std::erase_if(nodes, [&](const std::string& node) { return !nodes_.IsConnected(node); });
    const auto earlier = prefetches_.find(job->first);
    const bool is_wanted = earlier == prefetches_.end()
                               ? prefetches_.size() < kMostPrefetches
                               : loop_.Now() > earlier->second.began + kShortestPrefetch &&
                                     earlier->second.nodes != std::set(nodes.begin(), nodes.end());
    // The order needs the job's payload from the store.
    if (is_wanted && !nodes.empty() && engine_.store().Job(job->first).ok()) Begin(job->second, nodes);
  }
  if (!prefetches_.empty()) LookLater();
}

void Prefetcher::Begin(const pb::JobRecord& job, const std::vector<std::string>& nodes) {
  End(job.id());
  Prefetch& prefetch = prefetches_[job.id()] = {job, {nodes.begin(), nodes.end()}, loop_.Now()};
  pb::Allocation& allocation = *prefetch.job.mutable_allocation();
  allocation.Clear();
  for (const pb::RoleSpec& role : job.spec().roles()) {
    for (uint32_t index = 0; index < role.replicas(); ++index) {
      const std::string& node = nodes[allocation.placements_size() % nodes.size()];
      allocation.add_placements()->set_node(node);
    }
  }
  pb::Attempt attempt;
  attempt.set_uid(kPrefetchUid);
  attempt.set_phase(pb::Attempt::PREPARING);
  attempt.set_epoch(engine_.uncommitted().cluster.epoch());
  *attempt.mutable_placed_at() = ToTimestamp(loop_.WallMicros());
  core::AddReplicas(prefetch.job, attempt);
  *prefetch.job.mutable_attempt() = std::move(attempt);
  const bool spans_hosts =
      std::ranges::any_of(nodes, [&](const std::string& node) { return !nodes_.AreOneHost(node, nodes[0]); });
  std::set<std::string> told;
  for (int position = 0; position < allocation.placements_size(); ++position) {
    pb::Replica& replica = *prefetch.job.mutable_attempt()->mutable_replicas(position);
    // One for each node will do. Nobody waits for the others.
    if (!told.insert(replica.node()).second) {
      replica.set_state(pb::Replica::PREPARED);
      continue;
    }
    pb::BlobOrder order;
    *order.mutable_prefetch() = OrderToPrefetch(prefetch.job, position, spans_hosts);
    nodes_.Tell(replica.node(), std::move(order));
  }
}

void Prefetcher::End(uint64_t job) {
  const auto ended = prefetches_.extract(job);
  if (!ended) return;
  pb::BlobOrder order;
  order.set_end_prefetch_of_job(job);
  for (const std::string& node : ended.mapped().nodes) nodes_.Tell(node, order);
}

}  // namespace muster::scheduler
