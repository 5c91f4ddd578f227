#include "apiclient/leader_search.h"

#include <algorithm>

#include "common/net/event_loop.h"

namespace muster::client {

using namespace std::chrono_literals;

LeaderSearch::LeaderSearch(const std::vector<std::string>& places, const Connect& connect) {
  threads_.reserve(places.size());
  for (const std::string& place : places) threads_.emplace_back(&LeaderSearch::Ask, this, place, connect);
}

LeaderSearch::~LeaderSearch() {
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  lock.unlock();
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void LeaderSearch::Begin(std::string skipped) {
  const std::scoped_lock lock(mutex_);
  round_ += round_ % 2 == 0 ? 1 : 2;
  began_at_ = net::MonotonicNow();
  skipped_ = std::move(skipped);
  found_ = {};
  changed_.notify_all();
}

void LeaderSearch::End() {
  const std::scoped_lock lock(mutex_);
  round_ += round_ % 2;
}

LeaderSearch::Found LeaderSearch::Await(Millis timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [this] { return !found_.leader.empty(); });
  return found_;
}

void LeaderSearch::Ask(const std::string& place, const Connect& connect) {
  Result<net::HttpClient> connection = Error{};
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return is_closing_ || (round_ % 2 == 1 && skipped_ != place); });
    if (is_closing_) return;
    const uint64_t round = round_;
    lock.unlock();
    const net::Patience patience{net::MonotonicNow() + 3s, -1, [&] {
                                   const std::scoped_lock held(mutex_);
                                   return !is_closing_;
                                 }};
    if (!connection.ok() || !connection->Usable()) connection = connect(place, patience);
    const auto answer = connection.ok()
                            ? connection->Send({.method = "GET", .target = net::kLeaderTarget}, patience)
                            : connection.error();
    if (!answer.ok()) connection = answer.error();
    lock.lock();
    if (answer.ok() && IsCurrent(round)) (answer->status == 200 ? found_.leader : found_.standby) = place;
    changed_.notify_all();
    changed_.wait_for(lock, std::clamp<Millis>((net::MonotonicNow() - began_at_) / 16, 50ms, 500ms),
                      [&] { return !IsCurrent(round); });
  }
}

}  // namespace muster::client
