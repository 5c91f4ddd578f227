// The invariants of reservations and reboots. They work from the records, and share no code with the policy.

#include <algorithm>

#include "common/base/timestamps.h"
#include "tests/simulator/invariants.h"
#include "tests/simulator/timeline.h"

namespace muster::sim {
namespace {

using namespace std::chrono_literals;

// Whether one of the reservation's windows overlaps the time from `from` to `to`.
bool IsOpenDuring(const pb::Reservation& reservation, Millis from, Millis to) {
  const Millis length = std::chrono::seconds(reservation.duration_s());
  for (Millis start(ToMicros(reservation.start_at()) / 1000); start < to;
       start += std::chrono::seconds(reservation.repeat_s())) {
    if (from < start + length) return true;
    if (reservation.repeat_s() == 0) break;
  }
  return false;
}

// With `wholly`, whether all of the placement is reserved; otherwise, whether any of it is.
bool IsReserved(const pb::Reservation& reservation, const pb::Placement& placement, bool wholly) {
  const auto part = std::ranges::find(reservation.parts(), placement.node(), &pb::Reservation::Part::node);
  if (part == reservation.parts().end()) return reservation.all_nodes();
  const auto is_in = [&](const std::string& gpu) { return std::ranges::count(part->gpus(), gpu) > 0; };
  return part->gpus().empty() || (wholly ? std::ranges::all_of(placement.gpus(), is_in)
                                         : std::ranges::any_of(placement.gpus(), is_in));
}

bool Trespasses(const pb::JobRecord& job, const pb::Reservation& reservation, Millis from, Millis to) {
  const auto is_reserved = [&](const pb::Placement& each) { return IsReserved(reservation, each, false); };
  return job.spec().reservation() != reservation.name() &&
         std::ranges::any_of(job.allocation().placements(), is_reserved) &&
         IsOpenDuring(reservation, from, to);
}

void CheckNewAttempt(const pb::JobRecord& job, const pb::Reservation& reservation, Millis now) {
  const Millis length = job.spec().time_limit_s() > 0
                            ? std::chrono::seconds(job.spec().time_limit_s() + job.spec().grace_s())
                            : 24h;
  Expect(!Trespasses(job, reservation, now, now + length), 19, "job {} starts although it may run into {}",
         job.id(), reservation.name());
  // A job whose reservation is over is an ordinary one, also before the scheduler has deleted that.
  const bool is_over = reservation.repeat_s() == 0 && !IsOpenDuring(reservation, now, Millis::max());
  if (job.spec().reservation() != reservation.name() || is_over) return;
  const auto is_inside = [&](const pb::Placement& each) { return IsReserved(reservation, each, true); };
  Expect(IsOpenDuring(reservation, now, now + 1ms) &&
             std::ranges::all_of(job.allocation().placements(), is_inside),
         19, "job {} starts outside its reservation", job.id());
}

}  // namespace

void CheckCalendar(Truth& truth, const core::State& state, const core::Effects& effects) {
  const Millis now(state.now.wall_micros / 1000);
  std::map<std::string, pb::Reservation> standing = truth.disk.reservations;
  for (const pb::Record& record : effects.records) standing.erase(record.reservation_removed());
  std::map<std::string, Millis> trespassing;
  for (const auto& [id, job] : state.jobs) {
    const pb::Attempt& attempt = job.attempt();
    if (attempt.phase() != pb::Attempt::PREPARING && attempt.phase() != pb::Attempt::STARTED) continue;
    for (const auto& [name, reservation] : standing) {
      if (!truth.gang_sizes.contains(attempt.uid())) CheckNewAttempt(job, reservation, now);
      if (!Trespasses(job, reservation, now, now + 1ms)) continue;
      const Millis since =
          truth.trespassing_since.try_emplace(attempt.uid(), state.now.monotonic).first->second;
      trespassing[attempt.uid()] = since;
      // The scheduler takes up to 5 s to notice that its clock was set.
      Expect(state.now.monotonic - since < 7s, 19, "job {} runs on in {}", id, name);
    }
  }
  truth.trespassing_since = std::move(trespassing);
}

void CheckReboot(const Truth& truth, const std::string& node) {
  for (const auto& [key, life] : truth.lives) {
    Expect(life.placement.node() != node || !life.holds_resources || !life.started || life.unkillable, 20,
           "{} is told to reboot under job {}", node, life.id.job());
  }
  const pb::Reboot& own = truth.disk.nodes.at(node).reboot();
  const auto is_out = [&](const auto& entry) {
    const pb::Reboot& other = entry.second.reboot();
    return other.id() == own.id() && other.phase() > pb::Reboot::QUEUED && other.phase() < pb::Reboot::DONE;
  };
  Expect(std::cmp_less_equal(std::ranges::count_if(truth.disk.nodes, is_out), own.at_once()), 20,
         "too many nodes reboot at once");
}

}  // namespace muster::sim
