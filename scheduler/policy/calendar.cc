#include "scheduler/policy/calendar.h"

#include <algorithm>

#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"

namespace muster::policy {
namespace {

// How far ahead of a start the calendar must be clear.
Millis ClearanceOf(const pb::JobSpec& spec) {
  return spec.time_limit_s() == 0 ? kNoticeForUnlimited
                                  : std::chrono::seconds(int64_t{spec.time_limit_s()} + spec.grace_s());
}

GpuSet GpusOfPart(const pb::Reservation::Part& part, const Host& host) {
  GpuSet gpus;
  for (size_t at = 0; at < host.gpus.size(); ++at)
    gpus[at] = std::ranges::count(part.gpus(), host.gpus[at].uuid) != 0;
  return gpus;
}

}  // namespace

// The usual grace is left out, or no job would fit a gap of just its limit.
Millis LengthOf(const pb::JobSpec& spec) {
  if (spec.time_limit_s() == 0) return kNever;
  return std::chrono::seconds(int64_t{spec.time_limit_s()} +
                              std::max(spec.grace_s(), jobspec::kDefaultGraceSeconds) -
                              jobspec::kDefaultGraceSeconds);
}

std::optional<Window> WindowFrom(const pb::Reservation& reservation, Millis time) {
  const Millis duration = std::chrono::seconds(reservation.duration_s());
  const Millis period = std::chrono::seconds(reservation.repeat_s());
  Millis start(ToMicros(reservation.start_at()) / 1000);
  if (start + duration <= time) {
    if (period == Millis(0)) return std::nullopt;
    start += ((time - start - duration) / period + 1) * period;
  }
  return Window{&reservation, start, start + duration};
}

std::string TitleOf(const pb::Reservation& reservation) {
  return (reservation.maintenance() ? "the maintenance window " : "the reservation ") + reservation.name();
}

void Calendar::Add(pb::Reservation reservation) {
  const std::string name = reservation.name();
  std::map<std::string, int>& parts = parts_[name] = {};
  for (int index = 0; index < reservation.parts_size(); ++index)
    parts[reservation.parts(index).node()] = index;
  reservations_[name] = std::move(reservation);
}

void Calendar::Remove(const std::string& name) {
  parts_.erase(name);
  reservations_.erase(name);
}

const pb::Reservation::Part* Calendar::PartOf(const pb::Reservation& reservation,
                                              const std::string& node) const {
  if (reservation.all_nodes()) return &pb::Reservation::Part::default_instance();
  const std::map<std::string, int>& parts = parts_.at(reservation.name());
  const auto found = parts.find(node);
  return found == parts.end() ? nullptr : &reservation.parts(found->second);
}

bool Calendar::Touches(const pb::Reservation& reservation, const pb::Allocation& allocation) const {
  return std::ranges::any_of(allocation.placements(), [&](const pb::Placement& placement) {
    const pb::Reservation::Part* part =
        placement.node().empty() ? nullptr : PartOf(reservation, placement.node());
    return part != nullptr &&
           (part->gpus().empty() || placement.exclusive() ||
            std::ranges::find_first_of(part->gpus(), placement.gpus()) != part->gpus().end());
  });
}

std::optional<Window> Calendar::OwnWindow(const pb::JobSpec& spec, Millis time) const {
  const auto own = reservations_.find(spec.reservation());
  return own == reservations_.end() ? std::nullopt : WindowFrom(own->second, time);
}

std::vector<Window> Calendar::WindowsAhead(const pb::JobSpec& spec, Millis start) const {
  std::vector<Window> windows;
  for (const auto& [name, reservation] : reservations_) {
    const std::optional<Window> window = WindowFrom(reservation, start);
    if (name != spec.reservation() && window && window->start < start + ClearanceOf(spec))
      windows.push_back(*window);
  }
  std::ranges::stable_sort(windows, {}, &Window::start);
  return windows;
}

std::vector<Fence> Calendar::FencesFor(const pb::JobSpec& spec, Millis start, const FreeMap& nodes) const {
  const std::optional<Window> own = OwnWindow(spec, start);
  const std::vector<Window> others = WindowsAhead(spec, start);
  if (!own && others.empty()) return {};
  std::vector<Fence> fences(nodes.size());
  for (size_t at = 0; at < nodes.size(); ++at) {
    Fence& fence = fences[at];
    if (own) {
      const pb::Reservation::Part* part = PartOf(*own->reservation, *nodes[at].name);
      fence.is_closed = part == nullptr || own->start > start;
      if (!fence.is_closed && !part->gpus().empty()) fence.gpus = ~GpusOfPart(*part, *nodes[at].host);
      if (fence.is_closed || fence.gpus.any()) fence.cause = own->reservation;
    }
    for (const Window& window : others) {
      const pb::Reservation::Part* part = PartOf(*window.reservation, *nodes[at].name);
      if (part == nullptr || fence.is_closed) continue;
      fence.is_closed = part->gpus().empty();
      fence.gpus |= GpusOfPart(*part, *nodes[at].host);
      fence.cause = window.reservation;
    }
  }
  return fences;
}

Millis Calendar::NextOpening(const pb::JobSpec& spec, Millis time) const {
  const std::optional<Window> own = OwnWindow(spec, time);
  if (own && own->start > time) return own->start;
  // After its last window, the job may go anywhere.
  Millis next = own && own->reservation->repeat_s() == 0 ? own->end : kNever;
  for (const Window& window : WindowsAhead(spec, time)) {
    const Millis period = std::chrono::seconds(window.reservation->repeat_s());
    const bool fits_between = period == Millis(0) || window.start + period - window.end >= ClearanceOf(spec);
    if (fits_between) next = std::min(next, window.end);
  }
  return next;
}

Millis Calendar::NextClosing(const pb::JobSpec& spec, Millis time) const {
  Millis next = kNever;
  for (const auto& [name, reservation] : reservations_) {
    const std::optional<Window> window = WindowFrom(reservation, time);
    if (!window) continue;
    const Millis too_late = window->start - ClearanceOf(spec) + Millis(1);
    next = std::min(next, name != spec.reservation() && too_late > time ? too_late : window->end);
  }
  return next;
}

std::optional<Window> Calendar::FirstConflict(const pb::JobSpec& spec, const pb::Allocation& allocation,
                                              Millis now, Millis end) const {
  std::optional<Window> first;
  for (const auto& [name, reservation] : reservations_) {
    const std::optional<Window> window = WindowFrom(reservation, now);
    if (name != spec.reservation() && window && window->start < (first ? first->start : end) &&
        Touches(reservation, allocation))
      first = window;
  }
  return first;
}

bool Calendar::AllowsStart(const pb::JobSpec& spec, const pb::Allocation& allocation, Millis now) const {
  const std::optional<Window> own = OwnWindow(spec, now);
  const auto is_outside = [&](const pb::Placement& placement) {
    if (placement.node().empty()) return false;
    const pb::Reservation::Part* part = PartOf(*own->reservation, placement.node());
    const auto is_reserved = [&](const std::string& gpu) {
      return std::ranges::count(part->gpus(), gpu) > 0;
    };
    return part == nullptr || (!part->gpus().empty() && !std::ranges::all_of(placement.gpus(), is_reserved));
  };
  if (own && (own->start > now || std::ranges::any_of(allocation.placements(), is_outside))) return false;
  return !FirstConflict(spec, allocation, now, now + ClearanceOf(spec));
}

Millis StopTime(const Window& window, const pb::JobSpec& spec, const Rules& rules) {
  const Millis notice = window.start - Millis(ToMicros(window.reservation->created_at()) / 1000);
  const Millis lead = std::clamp<Millis>(
      notice, Millis(0), std::min<Millis>(std::chrono::seconds(spec.grace_s()), rules.max_preemption_grace));
  return window.start - lead;
}

}  // namespace muster::policy
