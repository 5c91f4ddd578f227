#include "nodeagent/launch/parking.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "common/logging/logging.h"

namespace muster::agent {
namespace {

uint64_t JobOf(const Parking::Place& place) { return place.plan.prepare().id().job(); }

bool Send(const Parking::Place& place, const pb::SupervisorOrder& order) {
  const std::string packet = order.SerializeAsString();
  return send(place.control.get(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

}  // namespace

void Parking::Add(Place place) {
  const auto entry = entries_.insert(entries_.end(), {std::move(place)});
  entry->watch = std::make_unique<net::FdWatch>(loop_, entry->place.control.get(),
                                                [this, entry] { OnNotifications(entry); });
}

const Parking::Place* Parking::Find(const pb::Prepare& prepare) const {
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& each) {
    return !each.is_leaving && JobOf(each.place) == prepare.id().job() &&
           each.place.plan.prepare().role() == prepare.role();
  });
  return entry == entries_.end() ? nullptr : &entry->place;
}

std::optional<Parking::Place> Parking::Take(const pb::Prepare& prepare) {
  const Place* found = Find(prepare);
  if (found == nullptr) return std::nullopt;
  const auto entry = std::ranges::find(entries_, found, [](const Entry& each) { return &each.place; });
  entry->watch.reset();
  Place place = std::move(entry->place);
  entries_.erase(entry);
  return place;
}

bool Parking::UpdateSpare(const pb::Prepare& prepare) {
  const Place* place = Find(prepare);
  if (place == nullptr || !place->plan.prepare().has_spare()) return false;
  pb::SupervisorPlan plan = place->plan;
  *plan.mutable_prepare() = prepare;
  if (const Status written = place->dir.WritePlan(plan); !written.ok())
    log::Warn("{}", written.error().Line());
  pb::SupervisorOrder order;
  order.set_new_plan(true);
  Send(*place, order);
  return true;
}

void Parking::Unpark(std::optional<uint64_t> job) {
  pb::SupervisorOrder order;
  order.mutable_stop();
  for (Entry& entry : entries_) {
    if (JobOf(entry.place) != job.value_or(JobOf(entry.place)) || std::exchange(entry.is_leaving, true))
      continue;
    // It also leaves once it finds its agent gone.
    if (!Send(entry.place, order)) shutdown(entry.place.control.get(), SHUT_RDWR);
  }
}

void Parking::AfterClearing(uint64_t job, net::Task task) {
  const auto leaver = std::ranges::find_if(
      entries_, [&](const Entry& each) { return each.is_leaving && JobOf(each.place) == job; });
  if (leaver == entries_.end()) return task();
  leaver->when_gone.emplace_back([this, job, task = std::move(task)] { AfterClearing(job, task); });
}

std::vector<const Parking::Place*> Parking::places() const {
  std::vector<const Place*> places;
  places.reserve(entries_.size());
  for (const Entry& entry : entries_) places.push_back(&entry.place);
  return places;
}

void Parking::OnNotifications(std::list<Entry>::iterator entry) {
  std::array<char, 16> packet{};
  ssize_t size = 0;
  while ((size = recv(entry->place.control.get(), packet.data(), packet.size(), MSG_DONTWAIT)) > 0) {
  }
  const bool is_gone = size == 0 || errno != EAGAIN;
  if (entry->place.plan.prepare().has_spare() && !entry->is_leaving) {
    const auto status = entry->place.dir.ReadStatus();
    if (is_gone || (status.ok() && status->parked() && !std::exchange(entry->is_reported, true))) {
      pb::SpareReport report;
      report.set_job(JobOf(entry->place));
      report.set_error(is_gone ? "its supervisor died" : status->error());
      listener_.on_spare(report);
    }
  }
  if (!is_gone) return;
  entry->watch.reset();
  const Entry gone = std::move(*entry);
  entries_.erase(entry);
  listener_.on_gone(gone.place);
  for (const net::Task& task : gone.when_gone) task();
}

}  // namespace muster::agent
