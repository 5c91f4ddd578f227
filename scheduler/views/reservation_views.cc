#include "scheduler/views/reservation_views.h"

#include <algorithm>

#include "common/base/timestamps.h"
#include "scheduler/core/reservations.h"
#include "scheduler/core/usage_accounting.h"

namespace muster::scheduler {
namespace {

pb::ReservationView WindowView(const core::State& state, const policy::Window& window) {
  constexpr int kMaxJobsInTheWay = 100;
  const pb::Reservation& reservation = *window.reservation;
  pb::ReservationView view;
  view.set_name(reservation.name());
  view.set_state(window.start <= core::WallTime(state) ? "active" : "planned");
  *view.mutable_start_at() = ToTimestamp(window.start.count() * 1000);
  *view.mutable_end_at() = ToTimestamp(window.end.count() * 1000);
  view.set_duration_s(reservation.duration_s());
  view.set_repeat_s(reservation.repeat_s());
  *view.mutable_users() = reservation.users();
  *view.mutable_projects() = reservation.projects();
  view.set_maintenance(reservation.maintenance());
  view.set_note(reservation.note());
  view.set_created_by(reservation.created_by());
  view.set_whole_nodes(true);
  for (const auto& [name, host] : state.supply.hosts) {
    const pb::Reservation::Part* part = state.policy.calendar().PartOf(reservation, name);
    if (part == nullptr) continue;
    view.add_nodes(name);
    view.set_gpus(view.gpus() + (part->gpus().empty() ? host.gpus.size() : part->gpus_size()));
    if (!part->gpus().empty()) view.set_whole_nodes(false);
  }
  for (const pb::JobRecord* job : core::JobsInTheWay(state, window)) {
    if (view.jobs_in_the_way_size() < kMaxJobsInTheWay) view.add_jobs_in_the_way(core::LabelOf(*job));
  }
  return view;
}

}  // namespace

std::vector<pb::ReservationView> ReservationViews(const core::State& state) {
  std::vector<pb::ReservationView> views;
  for (const auto& [name, reservation] : state.policy.calendar().reservations()) {
    if (const auto window = policy::WindowFrom(reservation, core::WallTime(state)))
      views.push_back(WindowView(state, *window));
  }
  std::ranges::stable_sort(views, {},
                           [](const pb::ReservationView& view) { return ToMicros(view.start_at()); });
  return views;
}

}  // namespace muster::scheduler
