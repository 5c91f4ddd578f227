#include "scheduler/core/dependencies.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/spec.h"

namespace muster::core {
namespace {

using pb::Condition;
using pb::JobState;
using pb::Reason;
namespace element = jobspec::element;

// How far a job or an element has got.
struct Facts {
  bool started;
  bool ended;
  bool succeeded;
};

Facts FactsOf(const pb::JobRecord& job) {
  const bool ended = jobspec::IsFinal(job.state());
  const bool started = IsArray(job) ? job.state() != JobState::PENDING : job.has_started_at();
  return {started || ended, ended, job.state() == JobState::SUCCEEDED};
}

Facts FactsOf(char byte) {
  const auto is_in = [byte](std::string_view set) { return set.find(byte) != std::string_view::npos; };
  return {!is_in(element::kPending), !is_in(element::kUnfinished), byte == element::kSucceeded};
}

Condition::Standing StandingOf(Condition::Type type, Facts facts) {
  if (type == Condition::AFTER) return facts.started ? Condition::MET : Condition::OPEN;
  if (!facts.ended) return Condition::OPEN;
  return type == Condition::AFTERANY || facts.succeeded != (type == Condition::AFTERNOTOK)
             ? Condition::MET
             : Condition::FAILED;
}

// One that the core does not have is parsed into `spare`.
const jobspec::Array& IndicesOf(State& state, const pb::JobRecord& array, jobspec::Array& spare) {
  return state.jobs.contains(array.id()) ? ArrayOf(state, array)
                                         : spare = *jobspec::ParseArray(array.spec().array());
}

// An element without a counterpart waits for the whole array.
void UpdateEach(State& state, const pb::JobRecord& job, Condition& condition, const pb::JobRecord& other,
                std::optional<size_t> changed) {
  const jobspec::Array& own = ArrayOf(state, job);
  jobspec::Array spare;
  const jobspec::Array& theirs = IndicesOf(state, other, spare);
  const auto update = [&](size_t position) {
    const auto counterpart = theirs.PositionOf(own.indices[position]);
    char& standing = (*condition.mutable_each())[position];
    if (standing == Condition::MET) return;
    standing = static_cast<char>(StandingOf(
        Condition::AFTEROK, counterpart ? FactsOf(other.elements()[*counterpart]) : FactsOf(other)));
  };
  for (size_t position = 0; !changed && position < own.indices.size(); ++position) update(position);
  if (const auto position = changed ? own.PositionOf(theirs.indices[*changed]) : std::nullopt)
    update(*position);
}

// Whether it has changed.
bool Update(State& state, const pb::JobRecord& job, Condition& condition, const pb::JobRecord& other,
            std::optional<size_t> changed) {
  if (!condition.each().empty()) {
    UpdateEach(state, job, condition, other, changed);
    return true;
  }
  if (condition.standing() == Condition::MET) return false;
  jobspec::Array spare;
  const Facts facts =
      condition.has_index()
          ? FactsOf(other.elements()[*IndicesOf(state, other, spare).PositionOf(condition.index())])
          : FactsOf(other);
  const Condition::Standing before = condition.standing();
  condition.set_standing(StandingOf(condition.type(), facts));
  if (condition.standing() == Condition::MET && condition.delay_s() > 0) {
    const bool has_start = other.has_started_at() && !IsArray(other);
    const int64_t start = has_start ? ToMicros(other.started_at()) : state.now.wall_micros;
    *condition.mutable_due_at() = ToTimestamp(start + int64_t{condition.delay_s()} * 1'000'000);
  }
  return condition.standing() != before;
}

bool MayStillRun(const State& state, uint64_t job) {
  const auto leftover = state.leftovers.lower_bound({job, ""});
  return leftover != state.leftovers.end() && leftover->first == job;
}

void AwaitConfirmation(State& state, pb::JobRecord& job, const pb::JobRecord& other) {
  if (!jobspec::IsFinal(other.state()) || other.spec().on_node_lost() == "restart" ||
      !MayStillRun(state, other.id()))
    return;
  job.add_unconfirmed(other.id());
  state.dependents.emplace(other.id(), job.id());
  MarkChanged(state, job);
}

std::vector<uint64_t> DependentsOf(const State& state, uint64_t job, uint64_t from = 0,
                                   size_t limit = SIZE_MAX) {
  std::vector<uint64_t> ids;
  for (auto entry = state.dependents.lower_bound({job, from});
       entry != state.dependents.end() && entry->first == job && ids.size() < limit; ++entry) {
    ids.push_back(entry->second);
  }
  return ids;
}

void Inform(State& state, pb::JobRecord& dependent, const pb::JobRecord& job,
            std::optional<size_t> position) {
  for (Condition& condition : *dependent.mutable_conditions()) {
    if (condition.job() == job.id() && Update(state, dependent, condition, job, position))
      MarkChanged(state, dependent);
  }
  AwaitConfirmation(state, dependent, job);
}

// Informs at most `limit` dependents. Returns how many that were.
size_t TellOfEnd(State& state, State::UntoldEnd& end, size_t limit) {
  const std::vector<uint64_t> ids = DependentsOf(state, end.job.id(), end.next, limit);
  for (const uint64_t id : ids) Inform(state, state.jobs.at(id), end.job, {});
  if (!ids.empty()) end.next = ids.back() + 1;
  return ids.size();
}

// Calls `visit` for the unfinished jobs of the same user and name, oldest first, until it returns true.
bool AnyNamesake(State& state, const pb::JobRecord& job, const auto& visit) {
  const size_t hash = NameHash(job);
  for (auto entry = state.namesakes.lower_bound({hash, 0});
       entry != state.namesakes.end() && entry->first == hash; ++entry) {
    const pb::JobRecord* other = FindUnfinished(state, entry->second);
    if (other != nullptr && other->user() == job.user() && other->spec().name() == job.spec().name() &&
        visit(*other))
      return true;
  }
  return false;
}

// The wall clock may be set meanwhile, so it is looked at every minute.
bool IsAhead(State& state, const pb::JobRecord& job, int64_t micros) {
  if (micros <= state.now.wall_micros) return false;
  const Millis left =
      std::min<Millis>(Millis((micros - state.now.wall_micros + 999) / 1000), std::chrono::minutes(1));
  state.alarms.Set(job.id(), std::min(state.alarms.Of(job.id()), state.now.monotonic + left));
  return true;
}

}  // namespace

void AddConditions(State& state, pb::JobRecord& job, std::span<const pb::JobRecord> awaited) {
  const jobspec::Dependency dependency = *jobspec::ParseDependency(job.spec().dependency());
  MUSTER_CHECK(awaited.size() == dependency.terms.size());
  job.set_any_condition(dependency.any);
  for (size_t i = 0; i < awaited.size(); ++i) {
    Condition& condition = *job.add_conditions();
    Condition::Type type{};
    MUSTER_CHECK(Condition::Type_Parse(Upper(dependency.terms[i].type), &type));
    condition.set_type(type);
    condition.set_delay_s(dependency.terms[i].delay_s);
    if (type == Condition::SINGLETON) continue;
    // What the core has is newer, and an element may be no more than a byte in its array.
    const pb::JobRecord* other =
        state.jobs.contains(awaited[i].id()) ? &state.jobs.at(awaited[i].id()) : &awaited[i];
    if (type != Condition::AFTER) AwaitConfirmation(state, job, *other);
    if (state.jobs.contains(other->array())) {
      condition.set_index(other->array_index());
      other = &state.jobs.at(other->array());
    }
    condition.set_job(other->id());
    if (type == Condition::AFTERCORR && IsArray(job) && IsArray(*other) && !condition.has_index()) {
      condition.mutable_each()->assign(job.elements().size(), Condition::OPEN);
    }
    Update(state, job, condition, *other, {});
  }
  WatchConditions(state, job);
}

void WatchConditions(State& state, const pb::JobRecord& job) {
  for (const Condition& condition : job.conditions()) {
    if (condition.job() != 0) state.dependents.emplace(condition.job(), job.id());
  }
  for (const uint64_t other : job.unconfirmed()) state.dependents.emplace(other, job.id());
}

void IgnoreConditions(State& state, const pb::JobRecord& job) {
  for (const Condition& condition : job.conditions()) state.dependents.erase({condition.job(), job.id()});
  for (const uint64_t other : job.unconfirmed()) state.dependents.erase({other, job.id()});
}

void DropConditions(State& state, pb::JobRecord& job) {
  IgnoreConditions(state, job);
  job.clear_conditions();
  job.clear_unconfirmed();
}

void ReviveConditions(State& state, pb::JobRecord& job, std::span<const pb::JobRecord> awaited) {
  for (Condition& condition : *job.mutable_conditions()) {
    if (condition.job() == 0) continue;
    const auto stored = std::ranges::find(awaited, condition.job(), &pb::JobRecord::id);
    const pb::JobRecord* other = stored == awaited.end() ? nullptr : &*stored;
    if (state.jobs.contains(condition.job())) other = &state.jobs.at(condition.job());
    if (other != nullptr) {
      Update(state, job, condition, *other, {});
      if (condition.type() != Condition::AFTER) AwaitConfirmation(state, job, *other);
    } else if (condition.standing() == Condition::OPEN) {
      // It has been removed, so nobody knows how it ended.
      const bool any_end = condition.type() == Condition::AFTER || condition.type() == Condition::AFTERANY;
      condition.set_standing(any_end ? Condition::MET : Condition::FAILED);
      std::ranges::replace(*condition.mutable_each(), Condition::OPEN, Condition::FAILED);
    }
  }
  WatchConditions(state, job);
}

void InformDependents(State& state, const pb::JobRecord& job, std::optional<size_t> position) {
  const bool has_ended = jobspec::IsFinal(job.state());
  const size_t limit = has_ended ? state.settings.plan_budget : SIZE_MAX;
  const std::vector<uint64_t> ids = DependentsOf(state, job.id(), 0, limit);
  for (const uint64_t id : ids) Inform(state, state.jobs.at(id), job, position);
  if (!has_ended) return;
  if (ids.size() == limit) state.untold_ends[job.id()] = {job, ids.back() + 1};
  for (const uint64_t id : DependentsOf(state, job.array())) AwaitConfirmation(state, state.jobs.at(id), job);
  AnyNamesake(state, job, [&](const pb::JobRecord& oldest) {
    if (!oldest.conditions().empty()) state.jobs_to_advance.insert(oldest.id());
    return true;
  });
}

void InformSomeDependents(State& state) {
  for (size_t left = state.settings.plan_budget; left > 0 && !state.untold_ends.empty();) {
    left -= TellOfEnd(state, state.untold_ends.begin()->second, left);
    if (left > 0) state.untold_ends.erase(state.untold_ends.begin());
  }
}

void InformRemainingDependents(State& state, uint64_t job) {
  if (auto end = state.untold_ends.extract(job)) TellOfEnd(state, end.mapped(), SIZE_MAX);
}

void WakeDependents(State& state, uint64_t job) {
  for (const uint64_t id : DependentsOf(state, job)) state.jobs_to_advance.insert(id);
}

Dependencies::Dependencies(State& state, const pb::JobRecord& job)
    : job_(job),
      even_(job.any_condition() && !job.conditions().empty() ? Condition::FAILED : Condition::MET),
      begin_micros_(
          std::max(ToMicros(job.spec().begin_at()),
                   ToMicros(job.submitted_at()) + int64_t{job.spec().begin_after_s()} * 1'000'000)) {
  for (const Condition& condition : job.conditions()) {
    if (condition.each().empty()) {
      even_ = Combine(even_, Evaluate(state, condition));
    } else {
      uneven_.push_back(&condition);
    }
  }
  is_early_ = (job.spec().has_begin_at() || job.spec().begin_after_s() > 0) && !job.has_attempt() &&
              job.array() == 0 && IsAhead(state, job, begin_micros_);
  is_unconfirmed_ =
      std::ranges::any_of(job.unconfirmed(), [&](uint64_t other) { return MayStillRun(state, other); });
}

Reason::Value Dependencies::At(size_t position) const {
  Condition::Standing standing = even_;
  for (const Condition* condition : uneven_)
    standing = Combine(standing, static_cast<Condition::Standing>(condition->each()[position]));
  if (standing == Condition::FAILED) return Reason::DEPENDENCY_FAILED;
  if (standing == Condition::OPEN || is_unconfirmed_) return Reason::DEPENDENCY;
  return is_early_ ? Reason::BEGIN_TIME : Reason::NONE;
}

std::string Dependencies::Explain(Reason::Value reason) const {
  const std::string dependency = Shorten(Printable(job_.spec().dependency()), 200);
  if (reason == Reason::BEGIN_TIME)
    return "waiting until " + FormatUtc(ToTimestamp(begin_micros_ / 1'000'000 * 1'000'000));
  if (reason == Reason::DEPENDENCY_FAILED)
    return Format("its dependency {} has failed; cancel it, or requeue that job", dependency);
  return is_unconfirmed_ ? "waiting until the processes of a job that it depends on are known to be gone"
                         : "waiting for " + dependency;
}

Condition::Standing Dependencies::Evaluate(State& state, const Condition& condition) const {
  if (condition.type() == Condition::SINGLETON) {
    const auto is_in_the_way = [&](const pb::JobRecord& other) {
      return other.id() < job_.id() || (other.id() > job_.id() && other.state() != JobState::PENDING);
    };
    return AnyNamesake(state, job_, is_in_the_way) ? Condition::OPEN : Condition::MET;
  }
  return IsAhead(state, job_, ToMicros(condition.due_at())) ? Condition::OPEN : condition.standing();
}

Condition::Standing Dependencies::Combine(Condition::Standing a, Condition::Standing b) const {
  const Condition::Standing decisive = job_.any_condition() ? Condition::MET : Condition::FAILED;
  if (a == decisive || b == decisive) return decisive;
  return a == Condition::OPEN ? a : b;
}

}  // namespace muster::core
