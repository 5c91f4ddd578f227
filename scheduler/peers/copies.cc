#include "scheduler/peers/copies.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/logging/logging.h"
#include "scheduler/blobs/copy_set_files.h"
#include "scheduler/data/save_merger.h"

namespace muster::scheduler {
namespace {

constexpr Millis kLongestUpload = std::chrono::minutes(10);
constexpr size_t kRepairsAtOnce = 16;

pb::BlobOrder OrderToKeep(const pb::CopySet& set) {
  pb::BlobOrder order;
  order.mutable_keep()->set_set(set.id());
  order.mutable_keep()->set_owner(set.owner());
  *order.mutable_keep()->mutable_names() = set.names();
  return order;
}

// How many of the topology's labels, such as the rack, two nodes have in common.
int64_t SharedDomains(const core::State& state, const std::string& one, const std::string& other) {
  if (!state.supply.hosts.contains(one) || !state.supply.hosts.contains(other)) return 0;
  const jobspec::Labels& first = state.supply.hosts.at(one).labels;
  const jobspec::Labels& second = state.supply.hosts.at(other).labels;
  return std::ranges::count_if(state.settings.rules.topology, [&](const std::string& key) {
    return first.contains(key) && second.contains(key) && first.at(key) == second.at(key);
  });
}

}  // namespace

Copies::Copies(net::Executor& loop, Engine& engine, Blobs& blobs, BlobNodes& nodes)
    : loop_(loop), engine_(engine), blobs_(blobs), nodes_(nodes), random_(loop.NewSeed()), timer_(loop) {
  for (const pb::CopySet& record : blobs.store().LoadCopySets()) sets_[record.id()] = {record};
  nodes.OnReport(std::bind_front(&Copies::OnReport, this));
  if (!sets_.empty()) TickLater();
}

bool Copies::IsInService(const std::string& node) const {
  const auto known = engine_.uncommitted().nodes.find(node);
  return known != engine_.uncommitted().nodes.end() && !known->second.record.down() &&
         !known->second.record.drained();
}

std::string Copies::ChooseSecond(const std::vector<std::string>& holders, const std::set<std::string>& gang,
                                 uint64_t bytes, const std::set<std::string>& avoided) const {
  const core::State& state = engine_.uncommitted();
  std::map<std::string_view, uint64_t> incoming;
  for (const auto& [signature, upload] : uploads_) incoming[upload.to] += upload.bytes;
  std::optional<std::tuple<int64_t, bool, uint64_t, bool, bool, std::string>> best;
  for (const auto& [name, node] : state.nodes) {
    if (!nodes_.Serves(name) || !IsInService(name) || avoided.contains(name) ||
        nodes_.RoomOf(name) < bytes + incoming[name])
      continue;
    if (std::ranges::any_of(holders, [&, &name = name](const std::string& holder) {
          return nodes_.AreOneHost(holder, name);
        }))
      continue;
    const bool has_failed = failed_until_.contains(name) && loop_.Now() < failed_until_.at(name);
    // Among equals, each node takes the next by name, so that no two take the same.
    const std::tuple cost(SharedDomains(state, holders[0], name), has_failed, incoming[name],
                          !gang.contains(name), name < holders[0], name);
    if (!best || cost < *best) best = cost;
  }
  return best ? std::get<std::string>(*best) : "";
}

Result<pb::Ticket> Copies::BeginUpload(const pb::JobRecord& job, const std::string& node,
                                       const pb::GetTicketRequest& request) {
  std::erase_if(uploads_, [&](const auto& each) {
    return loop_.Now() > each.second.given_up_at ||
           FindAttempt(engine_, each.second.job, each.second.attempt_uid) == nullptr;
  });
  const auto is_own = [&](const auto& each) { return each.second.job == job.id(); };
  if (std::ranges::count_if(uploads_, is_own) > int64_t{2} * job.attempt().replicas_size())
    return Error{ErrorCode::kNotFound, "the job has too many uploads under way"};
  std::set<std::string> gang;
  for (const pb::Replica& replica : job.attempt().replicas()) gang.insert(replica.node());
  const uint64_t bytes = std::min(request.bytes(), request.names_size() * trees::kBlobBytes);
  const std::string second =
      nodes_.Serves(node) && nodes_.RoomOf(node) >= bytes
          ? ChooseSecond({node}, gang, bytes, {request.avoid().begin(), request.avoid().end()})
          : "";
  if (second.empty()) return Error{ErrorCode::kNotFound, "no other host can keep a copy"};
  pb::Grant grant;
  grant.set_owner(job.user());
  *grant.mutable_names() = request.names();
  grant.set_writes(true);
  *grant.add_group() = nodes_.PeerOf(node);
  *grant.add_holders() = nodes_.PeerOf(second);
  pb::Ticket ticket = nodes_.Sign(std::move(grant));
  uploads_[ticket.signature()] = {job.id(), job.attempt().uid(), second, bytes, loop_.Now() + kLongestUpload};
  return ticket;
}

Status Copies::Keep(const Caller& caller, const pb::KeepCopiesRequest& request, const Blobs::Done& done) {
  MUSTER_ASSIGN(const pb::Grant grant, nodes_.Verify(request.ticket()));
  if (grant.owner() != caller.user || !grant.writes() || grant.holders_size() != 1)
    return Invalid("this is no ticket for a save of yours");
  uploads_.erase(request.ticket().signature());
  if (request.withdraw()) {
    done({});
    return {};
  }
  pb::CopySet set;
  set.set_id(random_() >> 1);
  set.set_owner(caller.user);
  set.set_job(caller.job);
  *set.mutable_names() = grant.names();
  set.add_nodes(grant.group(0).node());
  set.add_nodes(grant.holders(0).node());
  unfinished_.insert(set.id());
  const Blobs::Done finish = [this, set, done](const Status& status) {
    unfinished_.erase(set.id());
    if (status.ok()) return engine_.WhenCommitted([done](const Committed&) { done({}); });
    for (const std::string& node : set.nodes()) Release(node, set.id());
    // Not kUnavailable, which would have the same request repeated.
    done(Error{ErrorCode::kFailed, status.error().message});
  };
  nodes_.Ask(set.nodes(0), OrderToKeep(set), [this, set, finish](const Result<pb::BlobReport>& first) {
    if (!first.ok()) return finish(first.error());
    nodes_.Ask(set.nodes(1), OrderToKeep(set),
               [this, record = set, finish](const Result<pb::BlobReport>& second) mutable {
                 if (!second.ok() || second->sizes_size() != record.names_size())
                   return finish(second.ok() ? Invalid("a node's answer is malformed") : second.error());
                 *record.mutable_sizes() = second->sizes();
                 Add(std::move(record), finish);
               });
  });
  return {};
}

void Copies::Add(pb::CopySet record, const Blobs::Done& done) {
  const Asker asker{record.owner(), record.job()};
  const auto add = [record](blobs::BlobStore& store) { return store.AddCopySet(record); };
  blobs_.Run(Blobs::Lane::kContent, asker, add,
             [this, record = std::move(record), done](const Status& added) {
               if (!added.ok()) {
                 blobs_.store().SetCanBeHad(record, false);
                 return done(added);
               }
               sets_[record.id()] = {record, loop_.WallMicros()};
               if (sets_.size() == 1) TickLater();
               NoteDrain(record.job(), core::FilesDrained::Step::kBegun);
               done({});
             });
}

void Copies::NoteDrain(uint64_t job, core::FilesDrained::Step step, const pb::FileSet& files) {
  if (auto record = engine_.store().Job(job); record.ok())
    MUSTER_CHECK(engine_.Apply(core::FilesDrained{std::move(*record), step, files}).ok());
}

// A set that is released only becomes a part of the node's cache.
void Copies::Release(const std::string& node, uint64_t set) {
  pb::BlobOrder order;
  order.set_release(set);
  nodes_.Tell(node, std::move(order));
}

void Copies::Forget(uint64_t set) {
  const auto gone = sets_.extract(set);
  if (!gone) return;
  for (const std::string& node : gone.mapped().record.nodes()) Release(node, set);
}

void Copies::DropHolder(uint64_t set, const std::string& node) {
  // The node's next report says so too. An only copy stays, for the rest of its blobs.
  if (sets_.contains(set) && CountLiving(sets_.at(set).record) > 1) Release(node, set);
}

void Copies::OnReport(const std::string& node, const pb::BlobReport& report) {
  const std::set<uint64_t> kept(report.sets().begin(), report.sets().end());
  for (const uint64_t id : kept) {
    if (!sets_.contains(id) && !unfinished_.contains(id)) Release(node, id);
  }
  for (auto& [id, set] : sets_) {
    auto& nodes = *set.record.mutable_nodes();
    const auto listed = std::ranges::find(nodes, node);
    if ((listed != nodes.end()) == kept.contains(id)) continue;
    listed == nodes.end() ? (void)(*nodes.Add() = node) : (void)nodes.erase(listed);
    set.has_changed = true;
    blobs_.store().SetCanBeHad(set.record, CountLiving(set.record) > 0);
  }
}

std::vector<std::string> Copies::ConnectedHolders(uint64_t set) const {
  std::vector<std::string> holders;
  if (sets_.contains(set))
    std::ranges::copy_if(sets_.at(set).record.nodes(), std::back_inserter(holders),
                         [&](const std::string& node) { return nodes_.IsConnected(node); });
  return holders;
}

size_t Copies::CountLiving(const pb::CopySet& set) const {
  const auto& known = engine_.uncommitted().nodes;
  return std::ranges::count_if(set.nodes(), [&](const std::string& node) {
    return known.contains(node) && !known.at(node).record.down();
  });
}

Error Copies::WhyOutOfReach(uint64_t set) const {
  if (!sets_.contains(set) || sets_.at(set).record.nodes().empty())
    return {ErrorCode::kNotFound, "it was lost with the nodes that kept it, before the file store had it"};
  const pb::CopySet& record = sets_.at(set).record;
  return {CountLiving(record) > 0 ? ErrorCode::kUnavailable : ErrorCode::kNotFound,
          Format("it is only on {}, which {} not answer", Join(record.nodes(), " and "),
                 record.nodes_size() > 1 ? "do" : "does"),
          "try again when a node is back"};
}

bool Copies::IsUploading(uint64_t job) const {
  return std::ranges::any_of(uploads_, [&](const auto& each) {
    return each.second.job == job && FindAttempt(engine_, job, each.second.attempt_uid) != nullptr;
  });
}

void Copies::TickLater() {
  timer_.Start(Millis(250), [this] {
    Review();
    tick_();
    if (!sets_.empty() || !sole_holders_.empty()) TickLater();
  });
}

void Copies::Review() {
  const auto& known = engine_.uncommitted().nodes;
  std::set<std::string> sole;
  for (auto& [id, set] : sets_) {
    auto& nodes = *set.record.mutable_nodes();
    const auto removed =
        std::ranges::remove_if(nodes, [&](const std::string& node) { return !known.contains(node); });
    set.has_changed |= !removed.empty();
    nodes.erase(removed.begin(), removed.end());
    blobs_.store().SetCanBeHad(set.record, CountLiving(set.record) > 0);
    const auto in_service = std::ranges::count_if(nodes, std::bind_front(&Copies::IsInService, this));
    for (const std::string& node : nodes) {
      if (in_service == (IsInService(node) ? 1 : 0)) sole.insert(node);
    }
    if (in_service < 2 && loop_.Now() >= set.next_repair && repairs_ < kRepairsAtOnce) Repair(set);
    if (set.has_changed && !set.is_being_written) Write(set);
  }
  std::vector<std::string> changed;
  std::ranges::set_symmetric_difference(sole, sole_holders_, std::back_inserter(changed));
  for (const std::string& node : changed)
    (void)engine_.Apply(core::NodeFiles{.node = node, .has_only_copies = sole.contains(node)});
  sole_holders_ = std::move(sole);
}

void Copies::Repair(Set& set) {
  const pb::CopySet& record = set.record;
  set.next_repair = loop_.Now() + std::chrono::seconds(1);
  const std::vector<std::string> holders = ConnectedHolders(record.id());
  const std::string second = holders.empty() ? ""
                                             : ChooseSecond(holders, {}, blobs::BytesOf(record),
                                                            {record.nodes().begin(), record.nodes().end()});
  if (second.empty()) return;
  pb::Grant grant;
  grant.set_owner(record.owner());
  *grant.mutable_names() = record.names();
  for (const std::string& holder : holders) *grant.add_holders() = nodes_.PeerOf(holder);
  pb::BlobOrder order = OrderToKeep(record);
  pb::PeerRequest& fetch = *order.mutable_keep()->mutable_fetch();
  *fetch.mutable_ticket() = nodes_.TicketToRead(std::move(grant), second, {});
  *fetch.mutable_names() = record.names();
  uint64_t offset = 0;
  for (const uint32_t size : record.sizes())
    fetch.add_slots(static_cast<uint32_t>(std::exchange(offset, offset + size) / trees::kBlobBytes));
  ++repairs_;
  set.next_repair = Millis::max();
  nodes_.Ask(second, std::move(order), [this, id = record.id(), second](const Result<pb::BlobReport>& kept) {
    --repairs_;
    if (!sets_.contains(id)) return;
    sets_.at(id).next_repair = loop_.Now() + std::chrono::seconds(kept.ok() ? 0 : 5);
    if (!kept.ok()) failed_until_[second] = loop_.Now() + std::chrono::minutes(1);
  });
}

// A file that comes back after its set has gone only costs the next scheduler a look.
void Copies::Write(Set& set) {
  set.has_changed = false;
  set.is_being_written = true;
  const auto write = [record = set.record](const blobs::BlobStore& store) {
    return blobs::WriteCopySet(store.settings().dir, record, *store.settings().mirror);
  };
  blobs_.Run(Blobs::Lane::kContent, {set.record.owner(), set.record.job()}, write,
             [this, id = set.record.id()](const Status& written) {
               if (!written.ok()) log::Warn("{}", written.error().Line());
               if (sets_.contains(id)) sets_.at(id).is_being_written = false;
             });
}

}  // namespace muster::scheduler
