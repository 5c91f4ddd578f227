#include "scheduler/core/reservations.h"

#include <algorithm>
#include <tuple>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/jobs.h"
#include "scheduler/core/usage_accounting.h"
#include "scheduler/core/users.h"
#include "scheduler/policy/placement.h"

namespace muster::core {
namespace {

using policy::Window;

constexpr size_t kMaxReservationCount = 100;
constexpr int kMaxReservationUsers = 1000;
constexpr Millis kFarthestStart = std::chrono::days(3650);

Error NoSuchReservation(const State& state, const std::string& name) {
  std::vector<std::string> names;
  for (const auto& [each, reservation] : state.policy.calendar().reservations()) names.push_back(each);
  return {ErrorCode::kNotFound, "there is no reservation " + Quoted(name),
          DidYouMean(name, names, "`muster reserve list` shows those that have not ended")};
}

Status CheckAudience(const State& state, const pb::Reservation& reservation) {
  if (reservation.maintenance() == (!reservation.users().empty() || !reservation.projects().empty()))
    return Invalid("a reservation is either for somebody, or for maintenance",
                   "give --users or --project, or else --maintenance");
  if (reservation.users_size() + reservation.projects_size() > kMaxReservationUsers)
    return Invalid(Format("a reservation names at most {} users and projects", kMaxReservationUsers),
                   "name a group");
  for (const std::string& user : reservation.users()) MUSTER_TRY(jobspec::CheckUserName(user));
  for (const std::string& project : reservation.projects()) {
    MUSTER_TRY(jobspec::CheckIdentifier(project));
    if (!policy::HasProject(state.settings.rules, project))
      return Invalid("there is no project " + Quoted(project), "`muster shares` lists them");
  }
  return {};
}

Status CheckRequest(const State& state, const Reserve& input) {
  const pb::Reservation& reservation = input.reservation;
  MUSTER_TRY(jobspec::CheckIdentifier(reservation.name()));
  MUSTER_TRY(jobspec::CheckText(reservation.note(), jobspec::kMaxNameBytes));
  MUSTER_TRY(CheckAudience(state, reservation));
  const auto& others = state.policy.calendar().reservations();
  if (others.contains(reservation.name())) {
    return Error{ErrorCode::kConflict, "there is a reservation of that name",
                 Format("choose another, or run `muster reserve rm {}`", reservation.name())};
  }
  if (others.size() >= kMaxReservationCount)
    return Error{ErrorCode::kConflict,
                 Format("the cluster has the limit of {} reservations", kMaxReservationCount)};
  if (reservation.duration_s() == 0) return Invalid("it has no duration", "give --duration");
  if (reservation.repeat_s() != 0 && reservation.repeat_s() <= reservation.duration_s())
    return Invalid("it would repeat before it has ended", "make --duration shorter than --repeat");
  if (input.start && std::chrono::abs(*input.start - WallTime(state)) > kFarthestStart)
    return Invalid("its start is over 10 years away");
  if (input.gpus > 0 && input.node_count > 0) return Invalid("give a number of nodes or of GPUs, not both");
  for (const std::string& node : input.nodes) {
    if (!state.nodes.contains(node))
      return Invalid("there is no node " + Quoted(node), "`muster nodes` lists them");
  }
  return {};
}

bool OverlapInTime(const pb::Reservation& one, const pb::Reservation& other, Millis time) {
  constexpr int kMaxWindows = 2000;
  for (int windows = 0; windows < kMaxWindows; ++windows) {
    const std::optional<Window> a = policy::WindowFrom(one, time);
    const std::optional<Window> b = policy::WindowFrom(other, time);
    if (!a || !b) break;
    if (a->start < b->end && b->start < a->end) return true;
    time = std::max(a->start, b->start);
  }
  return false;
}

// Picks the nodes or GPUs of a new reservation. Maintenance may overlap with others, and goes before them.
class PartChooser {
 public:
  PartChooser(const State& state, Reserve& input, const Window& window)
      : state_(state), input_(input), window_(window) {
    for (const auto& [name, other] : state.policy.calendar().reservations()) {
      if (!other.maintenance() && !input.reservation.maintenance() &&
          OverlapInTime(other, input.reservation, WallTime(state)))
        rivals_.push_back(&other);
    }
  }

  Status Run() {
    const std::set<std::string> named(input_.nodes.begin(), input_.nodes.end());
    const bool takes_all = input_.gpus == 0 && input_.node_count == 0;
    std::vector<Candidate> candidates;
    for (const auto& [name, host] : state_.supply.hosts) {
      if (!named.empty() && !named.contains(name)) continue;
      Candidate candidate = Assess(name, host);
      if (takes_all && candidate.rival != nullptr) {
        return Error{ErrorCode::kConflict,
                     Format("{} is in the reservation {} then", name, candidate.rival->name()),
                     "choose other nodes, or another time"};
      }
      if (takes_all ||
          (input_.gpus > 0 ? !candidate.gpus.empty() : candidate.rival == nullptr && host.cpus > 0))
        candidates.push_back(std::move(candidate));
    }
    input_.reservation.set_all_nodes(takes_all && named.empty());
    if (input_.reservation.all_nodes()) return {};
    if (input_.gpus > 0) return TakeGpus(std::move(candidates));
    if (!takes_all) {
      if (candidates.size() < input_.node_count) return TooFew(candidates.size(), input_.node_count, "node");
      std::ranges::stable_sort(candidates, {},
                               [](const Candidate& each) { return std::pair(each.is_out, each.jobs); });
      candidates.resize(input_.node_count);
    }
    for (const Candidate& candidate : candidates) input_.reservation.add_parts()->set_node(candidate.node);
    return {};
  }

 private:
  struct Candidate {
    std::string node;
    bool is_out = false;
    // A reservation that has some of the node at the same time.
    const pb::Reservation* rival = nullptr;
    // How many jobs may still be running there by then.
    size_t jobs = 0;
    // The GPUs that can be had, each with whether such a job holds it.
    std::vector<std::pair<bool, std::string>> gpus = {};
  };

  static Error TooFew(size_t present, size_t wanted, const std::string& noun) {
    return Invalid(Format("it needs {}, and {} can be had then", Count(wanted, noun), present),
                   "`muster nodes` and `muster reserve list` show what there is");
  }

  [[nodiscard]] Candidate Assess(const std::string& name, const policy::Host& host) const {
    Candidate candidate{name, host.standing == policy::Host::Standing::kOut};
    std::set<std::string> held;
    for (const uint64_t id : state_.nodes.at(name).jobs) {
      const pb::JobRecord& job = state_.jobs.at(id);
      if (EndOf(state_, job, job.spec()) <= window_.start) continue;
      ++candidate.jobs;
      for (const pb::Placement& placement : job.allocation().placements())
        held.insert(placement.gpus().begin(), placement.gpus().end());
    }
    std::set<std::string> taken;
    for (const pb::Reservation* rival : rivals_) {
      const pb::Reservation::Part* part = state_.policy.calendar().PartOf(*rival, name);
      if (part == nullptr) continue;
      candidate.rival = rival;
      if (part->gpus().empty()) return candidate;
      taken.insert(part->gpus().begin(), part->gpus().end());
    }
    for (const policy::Host::Gpu& gpu : host.gpus) {
      if (!gpu.blocked && !taken.contains(gpu.uuid) && policy::IsOfType(host, gpu, input_.gpu_type))
        candidate.gpus.emplace_back(held.contains(gpu.uuid), gpu.uuid);
    }
    return candidate;
  }

  // Those that no job will hold come first, and among them those of the nodes that have the most.
  Status TakeGpus(std::vector<Candidate> candidates) {
    std::ranges::stable_sort(candidates, {}, [](const Candidate& each) {
      return std::pair(each.is_out,
                       -std::ranges::count(each.gpus, false, [](const auto& gpu) { return gpu.first; }));
    });
    std::map<std::string, pb::Reservation::Part> parts;
    uint32_t count = 0;
    for (const auto& [wants_out, wants_held] :
         {std::pair(false, false), {false, true}, {true, false}, {true, true}}) {
      for (const Candidate& candidate : candidates) {
        for (const auto& [is_held, uuid] : candidate.gpus) {
          if (count == input_.gpus || candidate.is_out != wants_out || is_held != wants_held) continue;
          parts[candidate.node].add_gpus(uuid);
          ++count;
        }
      }
    }
    if (count < input_.gpus)
      return TooFew(count, input_.gpus,
                    input_.gpu_type.empty() ? "GPU" : Printable(input_.gpu_type) + " GPU");
    for (auto& [node, part] : parts) {
      part.set_node(node);
      if (std::cmp_equal(part.gpus_size(), state_.supply.hosts.at(node).gpus.size())) part.clear_gpus();
      *input_.reservation.add_parts() = std::move(part);
    }
    return {};
  }

  const State& state_;
  Reserve& input_;
  Window window_;
  std::vector<const pb::Reservation*> rivals_;
};

std::vector<const pb::JobRecord*> JobsInTheWayOf(const State& state, const policy::Calendar& calendar,
                                                 const Window& window) {
  // A job may outlast its time limit, as when the clock has been set. Its node gets a moment to end it first.
  const Millis soonest_end = WallTime(state) - std::chrono::seconds(1);
  std::vector<const pb::JobRecord*> jobs;
  for (const auto& [id, holder] : state.policy.queue_state().holders()) {
    const pb::JobRecord& job = state.jobs.at(id);
    if (HasLiveAttempt(job) && job.spec().reservation() != window.reservation->name() &&
        std::max(EndOf(state, job, job.spec()), soonest_end) > window.start &&
        calendar.Touches(*window.reservation, job.allocation()))
      jobs.push_back(&job);
  }
  return jobs;
}

Status AddReservation(State& state, Reserve& input) {
  MUSTER_TRY(CheckRequest(state, input));
  pb::Reservation& reservation = input.reservation;
  *reservation.mutable_created_at() = ToTimestamp(state.now.wall_micros);
  *reservation.mutable_start_at() = ToTimestamp(input.start.value_or(WallTime(state)).count() * 1000);
  const std::optional<Window> window = policy::WindowFrom(reservation, WallTime(state));
  if (!window) return Invalid("it would have ended already", "check --start");
  MUSTER_TRY(PartChooser(state, input, *window).Run());
  policy::Calendar calendar = state.policy.calendar();
  calendar.Add(reservation);
  if (const auto jobs = JobsInTheWayOf(state, calendar, *window); !input.start && !jobs.empty()) {
    return Error{
        ErrorCode::kConflict,
        Format("it would stop {} at once, such as job {}", Count(jobs.size(), "job"), LabelOf(*jobs[0])),
        "give a later --start, or `--start now` to stop and requeue them"};
  }
  state.policy.SetCalendar(std::move(calendar));
  state.reservation_check = state.now.monotonic;
  *state.effects.records.emplace_back().mutable_reservation() = std::move(reservation);
  return {};
}

// Its jobs become ordinary ones.
void DropReservation(State& state, const std::string& name) {
  for (auto& [id, job] : state.jobs) {
    if (job.spec().reservation() != name || jobspec::IsFinal(job.state())) continue;
    LeaveQueue(state, job);
    job.mutable_spec()->clear_reservation();
    EmitEvent(state, job, pb::Event::UPDATED,
              Format("the reservation {} is over, so it is an ordinary job", name));
    MarkChanged(state, job);
  }
  state.effects.records.emplace_back().set_reservation_removed(name);
  policy::Calendar calendar = state.policy.calendar();
  calendar.Remove(name);
  state.policy.SetCalendar(std::move(calendar));
}

}  // namespace

Status Handle(State& state, Reserve input) {
  const Status added = AddReservation(state, input);
  return added.ok() ? added : added.error().At("no reservation made");
}

Status Handle(State& state, const Unreserve& input) {
  if (!state.policy.calendar().reservations().contains(input.name))
    return NoSuchReservation(state, input.name);
  DropReservation(state, input.name);
  return {};
}

Status CheckReservation(const State& state, const std::string& user, const pb::JobSpec& spec) {
  if (spec.reservation().empty()) return {};
  const std::optional<Window> window = state.policy.calendar().OwnWindow(spec, WallTime(state));
  if (!window) {
    const Error missing = NoSuchReservation(state, spec.reservation());
    return Invalid(missing.message, missing.hint);
  }
  const pb::Reservation& reservation = *window->reservation;
  if (!PersonOf(state, user).IsAmong(reservation.users()) &&
      std::ranges::count(reservation.projects(), spec.project()) == 0) {
    return Error{ErrorCode::kDenied,
                 Format("{} is not for {}{}", policy::TitleOf(reservation), user,
                        reservation.projects().empty() ? "" : " in project " + spec.project()),
                 "`muster reserve list` shows whom it is for"};
  }
  policy::Calendar alone;
  alone.Add(reservation);
  const policy::FreeMap all = policy::SnapshotFree(state.supply, policy::Horizon::kEver);
  const policy::Demand demand(policy::Demand(spec, state.settings.rules, all),
                              alone.FencesFor(spec, window->start, all));
  if (spec.wait_for_nodes() || policy::Place(demand, all)) return {};
  return Invalid(
      Format("{} is too small for {}", policy::TitleOf(reservation), jobspec::DescribeRequest(spec)),
      "`muster reserve list` shows what it has");
}

Millis EndOf(const State& state, const pb::JobRecord& job, const pb::JobSpec& spec) {
  const auto& steps = job.attempt().steps();
  const Millis started = HasLiveAttempt(job) && !steps.empty()
                             ? Millis(ToMicros(steps[0].started_at()) / 1000)
                             : WallTime(state);
  return spec.time_limit_s() == 0
             ? policy::kNever
             : started + std::chrono::seconds(int64_t{spec.time_limit_s()} + spec.grace_s());
}

std::vector<const pb::JobRecord*> JobsInTheWay(const State& state, const Window& window) {
  return JobsInTheWayOf(state, state.policy.calendar(), window);
}

void CheckReservations(State& state) {
  // The wall clock may be set, and a job may take long to start.
  constexpr Millis kLongestPause = std::chrono::seconds(5);
  const Millis now = WallTime(state);
  Millis next = now + kLongestPause;
  std::vector<std::string> ended;
  for (const auto& [name, reservation] : state.policy.calendar().reservations()) {
    const std::optional<Window> window = policy::WindowFrom(reservation, now);
    if (!window) ended.push_back(name);
    if (!window || window->start > next + state.settings.rules.max_preemption_grace) continue;
    next = std::min(next, window->start > now ? window->start : window->end);
    for (const pb::JobRecord* job : JobsInTheWay(state, *window)) {
      const Millis stop = policy::StopTime(*window, job->spec(), state.settings.rules);
      if (stop > now) next = std::min(next, stop);
      if (stop <= now)
        Displace(state, state.jobs.at(job->id()),
                 Format("its nodes are needed for {}", policy::TitleOf(reservation)));
    }
  }
  for (const std::string& name : ended) DropReservation(state, name);
  state.policy.OnCalendarChange();
  state.reservation_check =
      state.policy.calendar().empty() ? Millis::max() : state.now.monotonic + (next - now);
}

}  // namespace muster::core
