#include "scheduler/policy/queue_state.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/spec.h"
#include "scheduler/policy/placement.h"
#include "scheduler/policy/shortfall.h"

namespace muster::policy {
namespace {

void StartAfresh(Group& group) {
  group.kept_nodes.clear();
  group.pinned_first = false;
  group.pinned_ahead_of_turn = false;
  group.first_since.reset();
}

Reach ReachOf(const Demand& demand, const FreeMap& idle) {
  Reach reach{std::vector<bool>(idle.size()), {}};
  for (size_t at = 0; at < idle.size(); ++at) {
    if (!demand.MayUse(at, idle[at])) continue;
    reach.nodes[at] = true;
    reach.size = reach.size + Amount{idle[at].gpu_count * jobspec::kWholeGpu, idle[at].cpus};
  }
  return reach;
}

void AssessAs(const Group& like, Group& group) {
  group.demand = std::make_shared<const Demand>(*group.shape, *like.demand);
  group.reach = like.reach;
  group.amount = like.amount;
  group.fits_in_one_rack = like.fits_in_one_rack;
  group.shortfall = like.shortfall;
}

// What is free for all once the job has gone: its spares too, but not what it has borrowed.
NodeAllocations FreedBy(const RunningJob& holder, const FreeMap& free_map) {
  const auto& placements = holder.allocation->placements();
  const bool has_spares = holder.spares != nullptr && !holder.spares->placements().empty();
  if (!has_spares && std::ranges::none_of(placements, &pb::Placement::lender))
    return ToNodeAllocations(*holder.allocation, free_map);
  pb::Allocation own = has_spares ? *holder.spares : pb::Allocation();
  for (const pb::Placement& placement : placements) {
    if (placement.lender() == 0) *own.add_placements() = placement;
  }
  return ToNodeAllocations(own, free_map);
}

}  // namespace

std::string NeedsOf(const pb::JobSpec& spec) {
  pb::JobSpec needs = ShapeOf(spec);
  needs.clear_project();
  needs.clear_priority();
  needs.clear_preemptible();
  needs.clear_time_limit_s();
  needs.clear_grace_s();
  needs.clear_spares();
  needs.clear_reservation();
  return needs.SerializeAsString();
}

pb::JobSpec ShapeOf(const pb::JobSpec& spec) {
  pb::JobSpec shape;
  shape.set_project(spec.project());
  shape.set_queue(spec.queue());
  shape.set_priority(spec.priority());
  shape.set_preemptible(spec.preemptible());
  shape.set_time_limit_s(spec.time_limit_s());
  shape.set_grace_s(spec.grace_s());
  shape.set_spares(spec.spares());
  shape.set_reservation(spec.reservation());
  *shape.mutable_nodelist() = spec.nodelist();
  *shape.mutable_exclude() = spec.exclude();
  for (const pb::DataSource& data : spec.data()) {
    pb::DataSource& needs = *shape.add_data();
    needs.set_id(data.id());
    needs.set_bytes(data.bytes());
  }
  for (const pb::RoleSpec& role : spec.roles()) {
    pb::RoleSpec& needs = *shape.add_roles();
    needs.set_name(role.name());
    needs.set_replicas(role.replicas());
    needs.set_spread(role.spread());
    needs.set_cpus(role.cpus());
    needs.set_memory_mib(role.memory_mib());
    needs.set_gpus(role.gpus());
    needs.set_gpu_type(role.gpu_type());
    needs.set_gpu_share(role.gpu_share());
    needs.set_procs(role.procs());
    needs.set_tasks(role.tasks());
    needs.set_constraint(role.constraint());
    needs.set_exclusive(role.exclusive());
    needs.set_all_memory(role.all_memory());
    needs.set_all_gpus(role.all_gpus());
  }
  return shape;
}

bool QueueState::Enqueue(const PendingJob& pending) {
  if (const auto known = tickets_.find(pending.job); known != tickets_.end()) {
    Group& group = groups_.at(known->second.group);
    group.line.at({known->second.submitted, pending.job}) = pending.count;
    if (group.claim.has_value() == (pending.claim != nullptr)) return false;
    Dequeue(pending.job);
  }
  pb::JobSpec shape = ShapeOf(*pending.spec);
  RunTimes::Keys kind = RunTimes::KeysOf(pending.user, *pending.spec);
  // A name without a history splits no group, so that a flood of jobs with new names stays cheap.
  const bool has_known_name = rules_.learn_run_times && run_times_->Knows(kind.named_kind);
  if (!has_known_name) kind.named_kind = kind.kind;
  const std::string key = Format("{} {} {} {}", pending.claim != nullptr ? pending.job : 0, pending.user,
                                 kind.named_kind, shape.SerializeAsString());
  if (has_known_name) shape.set_name(pending.spec->name());
  const auto [entry, is_new] = groups_by_key_.try_emplace(key, last_group_ + 1);
  Group& group = groups_[entry->second];
  if (is_new) {
    ++last_group_;
    group.account_key = {shape.project(), pending.user};
    group.key = key;
    group.length = LengthOf(shape);
    group.kind = kind;
    group.shape = std::make_shared<const pb::JobSpec>(std::move(shape));
    if (pending.claim != nullptr) group.claim = *pending.claim;
  }
  group.line[{pending.submitted, pending.job}] = pending.count;
  tickets_[pending.job] = {entry->second, pending.submitted};
  return group.first() == pending.job;
}

bool QueueState::Dequeue(uint64_t job) {
  const auto ticket = tickets_.extract(job);
  if (ticket.empty()) return false;
  Group& group = groups_.at(ticket.mapped().group);
  const bool was_first = group.first() == job;
  if (was_first) StartAfresh(group);
  group.line.erase({ticket.mapped().submitted, job});
  if (group.line.empty()) {
    groups_by_key_.erase(group.key);
    groups_.erase(ticket.mapped().group);
  }
  return was_first;
}

bool QueueState::Hold(const RunningJobInput& running, Millis now) {
  const auto [entry, is_new] = holders_.try_emplace(running.job);
  RunningJob& holder = entry->second;
  have_taken_.insert(running.job);
  const Amount amount =
      AmountOf(*running.allocation) + (running.spares != nullptr ? SizeOf(*running.spares) : Amount());
  const Millis end = std::min(running.started + LengthOf(*running.spec), kNever);
  if (running == static_cast<const RunningJobInput&>(holder) && amount == holder.amount && end == holder.end)
    return false;
  const double old_charge = holder.Charge();
  static_cast<RunningJobInput&>(holder) = running;
  holder.amount = amount;
  ledger_.Advance(now, rules_.half_life);
  ledger_.ChangeRate(holder.account_key(), holder.Charge() - old_charge, is_new ? running.since : now);
  if (end != holder.end || is_new)
    holder.expected = Expect(RunTimes::KeysOf(running.user, *running.spec), LengthOf(*running.spec));
  holder.end = end;
  if (running.overtook) overtaking_.insert(running.job);
  if (is_new) unmapped_.insert(running.job);
  if (running.leaving || running.spec->preemptible()) yielding_.insert(running.job);
  return true;
}

void QueueState::Release(uint64_t job, Millis now) {
  const auto holder = holders_.extract(job);
  if (holder.empty()) return;
  free_version_.reset();
  have_taken_.erase(job);
  unmapped_.erase(job);
  yielding_.erase(job);
  overtaking_.erase(job);
  ledger_.Advance(now, rules_.half_life);
  ledger_.ChangeRate(holder.mapped().account_key(), -holder.mapped().Charge(), now);
  ledger_.NoteRunTime(now - holder.mapped().started);
}

void QueueState::Charge(const AccountKey& account_key, double gpu_seconds, Millis when, Millis now) {
  ledger_.Advance(now, rules_.half_life);
  ledger_.Charge(account_key, gpu_seconds, when);
}

void QueueState::SetRules(Rules rules) {
  rules_ = std::move(rules);
  hosts_version_.reset();
}

void QueueState::SetCalendar(Calendar calendar) {
  calendar_ = std::make_shared<const Calendar>(std::move(calendar));
  for (auto& [id, group] : groups_) group.not_before = group.not_before_expires = Millis::min();
}

void QueueState::Refresh(const Supply& supply, Millis now) {
  ledger_.Advance(now, rules_.half_life);
  const bool is_stale = std::exchange(hosts_version_, supply.hosts_version) != supply.hosts_version;
  if (is_stale) {
    idle_ = SnapshotFree(supply, Horizon::kWhenIdle);
    for (const auto& [job, holder] : holders_) unmapped_.insert(job);
  }
  if (std::exchange(free_version_, supply.free_version) != supply.free_version || is_stale) {
    free_now_ = SnapshotFree(supply, Horizon::kNow);
    have_taken_.clear();
  }
  for (const uint64_t job : std::exchange(have_taken_, {})) {
    for (const pb::Allocation* held : {holders_.at(job).allocation, holders_.at(job).spares}) {
      if (held == nullptr) continue;
      for (const pb::Placement& placement : held->placements())
        SnapshotAgain(supply, placement.node(), free_now_);
    }
  }
  for (const uint64_t job : std::exchange(unmapped_, {}))
    holders_.at(job).node_allocations = FreedBy(holders_.at(job), idle_);
  std::map<std::string, const Group*> assessed;
  for (auto& [id, group] : groups_) {
    group.expected = Expect(group.kind, group.length);
    if (group.demand && !is_stale) continue;
    const auto [entry, is_first] = assessed.try_emplace(NeedsOf(*group.shape), &group);
    is_first ? Assess(group, supply) : AssessAs(*entry->second, group);
    group.not_before_expires = Millis::min();
  }
  // The clock may have been set back.
  const bool went_back = std::exchange(refreshed_at_, now) > now;
  if (calendar_->empty()) return;
  for (auto& [id, group] : groups_) {
    if (went_back || now >= group.not_before_expires) ConsultCalendar(group, now);
  }
}

Millis QueueState::Expect(const RunTimes::Keys& kind, Millis length) const {
  return rules_.learn_run_times ? run_times_->Expect(kind, length) : length;
}

void QueueState::ConsultCalendar(Group& group, Millis now) const {
  // Windows that repeat at different rates may never leave a gap.
  constexpr int kMaxOpenings = 100;
  const auto fits = [&](Millis start) {
    const std::shared_ptr<const Demand> demand = DemandAt(group, start);
    return demand == group.demand || !group.shortfall.empty() || Place(*demand, idle_);
  };
  Millis start = now;
  for (int tries = 0; start != kNever && !fits(start); ++tries)
    start = tries < kMaxOpenings ? calendar_->NextOpening(*group.shape, start) : kNever;
  group.not_before = start == now ? Millis::min() : start;
  group.not_before_expires = start == now ? calendar_->NextClosing(*group.shape, now)
                                          : std::min<Millis>(start, now + std::chrono::hours(1));
}

std::shared_ptr<const Demand> QueueState::DemandAt(const Group& group, Millis start) const {
  if (calendar_->empty()) return group.demand;
  std::vector<Fence> fences = calendar_->FencesFor(*group.shape, start, idle_);
  return fences.empty() ? group.demand : std::make_shared<const Demand>(*group.demand, std::move(fences));
}

Millis QueueState::GoneBy(const RunningJob& holder, Millis now) const {
  const std::optional<Window> window =
      calendar_->FirstConflict(*holder.spec, *holder.allocation, now, holder.end);
  return window ? std::max(window->start, now) : holder.end;
}

void QueueState::Assess(Group& group, const Supply& supply) const {
  const pb::JobSpec& shape = *group.shape;
  group.demand = std::make_shared<const Demand>(shape, rules_, idle_);
  group.reach = std::make_shared<const Reach>(ReachOf(*group.demand, idle_));
  group.shortfall.clear();
  if (const std::optional<NodeAllocations> node_allocations = Place(*group.demand, idle_)) {
    group.amount = AmountOf(*node_allocations);
    group.fits_in_one_rack =
        rules_.topology_wait > Millis(0) && node_allocations->size() > 1 &&
        Place(*group.demand, idle_, {.topology = rules_.topology, .must_stay_together = true});
  } else if (!rules_.queues.contains(shape.queue())) {
    group.shortfall =
        Format("there is no queue {} any more; `muster update` moves it", Quoted(shape.queue()));
  } else if (Place(shape, supply, Horizon::kEver, rules_)) {
    group.shortfall = "it needs a node or GPU that is out of service; `muster nodes` says why";
  } else {
    group.shortfall = ExplainShortfall(shape, supply, rules_).message;
  }
}

QueueState QueueState::Excerpt(size_t jobs) const {
  QueueState excerpt(rules_);
  excerpt.calendar_ = calendar_;
  excerpt.refreshed_at_ = refreshed_at_;
  excerpt.ledger_ = ledger_;
  excerpt.run_times_ = run_times_;
  excerpt.overtaking_ = overtaking_;
  excerpt.holders_ = holders_;
  excerpt.arena_ = arena_;
  excerpt.groups_by_key_ = groups_by_key_;
  excerpt.last_group_ = last_group_;
  excerpt.hosts_version_ = hosts_version_;
  excerpt.idle_ = idle_;
  excerpt.unmapped_ = unmapped_;
  excerpt.yielding_ = yielding_;
  const size_t each = tickets_.size() <= jobs ? jobs : 1 + jobs / groups_.size();
  for (const auto& [id, group] : groups_) {
    Group& copy = excerpt.groups_[id] = {group.account_key,
                                         group.key,
                                         group.shape,
                                         group.length,
                                         group.kind,
                                         group.claim,
                                         {},
                                         group.expected,
                                         group.demand,
                                         group.reach,
                                         group.amount,
                                         group.fits_in_one_rack,
                                         group.shortfall,
                                         group.wait,
                                         group.wait_computed_for,
                                         group.kept_nodes,
                                         group.pinned_first,
                                         group.pinned_ahead_of_turn,
                                         group.first_since,
                                         group.not_before,
                                         group.not_before_expires};
    for (auto next = group.line.begin(); next != group.line.end() && copy.line.size() < each; ++next) {
      copy.line.insert(copy.line.end(), *next);
      excerpt.tickets_[next->first.second] = {id, next->first.first};
    }
  }
  return excerpt;
}

QueueState QueueState::Detach(size_t jobs, uint64_t with_job, const Supply& supply) const {
  QueueState copy = Excerpt(jobs);
  if (const auto ticket = tickets_.find(with_job); ticket != tickets_.end()) {
    const auto& [group, submitted] = ticket->second;
    copy.groups_.at(group).line.insert(*groups_.at(group).line.find({submitted, with_job}));
    copy.tickets_.insert(*ticket);
  }
  copy.run_times_ = std::make_shared<RunTimes>(*run_times_);
  copy.idle_ = SnapshotFree(supply, Horizon::kWhenIdle);
  copy.arena_ = std::make_shared<google::protobuf::Arena>();
  const auto keep = [&]<typename Message>(const Message& message) {
    return &(*google::protobuf::Arena::CreateMessage<Message>(copy.arena_.get()) = message);
  };
  for (auto& [job, holder] : copy.holders_) {
    holder.spec = keep(ShapeOf(*holder.spec));
    holder.allocation = keep(*holder.allocation);
    if (holder.spares != nullptr) holder.spares = keep(*holder.spares);
  }
  return copy;
}

std::vector<const RunningJob*> QueueState::HoldersOf(const std::set<uint64_t>& jobs) const {
  std::vector<const RunningJob*> holders;
  holders.reserve(jobs.size());
  for (const uint64_t job : jobs) holders.push_back(&holders_.at(job));
  return holders;
}

const Group* QueueState::GroupOf(uint64_t job) const {
  const auto ticket = tickets_.find(job);
  return ticket == tickets_.end() ? nullptr : &groups_.at(ticket->second.group);
}

}  // namespace muster::policy
