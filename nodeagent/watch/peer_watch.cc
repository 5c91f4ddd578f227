#include "nodeagent/watch/peer_watch.h"

#include <poll.h>

#include <algorithm>

#include "nodeagent/launch/link_probe.h"

namespace muster::agent {
namespace {

// Rounds are counted and not time, so that a pause of this agent counts against no host.
constexpr int kRoundsUntilMissed = 2;
// A late answer still counts while this many newer probes are under way.
constexpr size_t kMostProbes = 4;
// A replica may fail of its peer's death before the scheduler has confirmed that.
constexpr int kRoundsAfterEnd = 16;

}  // namespace

void PeerWatch::Include(const Replica& replica) {
  if (replica.watched().empty() || std::exchange(is_running_, true)) return;
  timer_.Start(Millis(replica.watched().front().timeout_ms()), [this] { Round(); });
}

pb::PeerReport PeerWatch::Report() const {
  pb::PeerReport report;
  for (const auto& [node, host] : hosts_) {
    if (!host.has_answered) continue;
    host.silent_rounds >= kRoundsUntilMissed ? report.add_missed(node) : report.add_heard(node);
  }
  return report;
}

void PeerWatch::Round() {
  for (auto& [node, host] : hosts_) ++host.unwanted_rounds;
  for (const auto& [key, replica] : replicas_.all()) {
    if (replica->has_ended()) continue;
    for (const pb::LinkTarget& target : replica->watched()) {
      Host& host = hosts_[target.node()];
      host.target = target;
      host.unwanted_rounds = 0;
    }
  }
  std::erase_if(hosts_, [](const auto& entry) { return entry.second.unwanted_rounds > kRoundsAfterEnd; });
  Millis interval = Millis::max();
  for (auto& [node, host] : hosts_) {
    Probe(host);
    interval = std::min(interval, Millis(host.target.timeout_ms()));
  }
  const bool misses_any = !Report().missed().empty();
  if (std::exchange(missed_any_, misses_any) || misses_any) on_missed_();
  is_running_ = !hosts_.empty();
  if (is_running_) timer_.Start(interval, [this] { Round(); });
}

void PeerWatch::Probe(Host& host) {
  const auto is_answered = [](const Result<Fd>& probe) {
    const Status reached = AwaitConnection(probe, Millis(0));
    return reached.ok() || reached.error().code == ErrorCode::kDenied;
  };
  // Reading a probe's error clears it, so each probe that has ended is dropped at once.
  bool is_heard = false;
  std::erase_if(host.probes, [&](const Result<Fd>& probe) {
    pollfd watched{probe.ok() ? probe->get() : -1, POLLOUT, 0};
    if (probe.ok() && poll(&watched, 1, 0) <= 0) return false;
    is_heard |= is_answered(probe);
    return true;
  });
  host.has_answered |= is_heard;
  host.silent_rounds = is_heard ? 0 : std::min(host.silent_rounds + 1, kRoundsUntilMissed);
  if (is_heard) host.probes.clear();
  if (host.probes.size() == kMostProbes) host.probes.pop_front();
  host.probes.push_back(TcpSocket(connect, host.target.address(), host.target.port()));
}

}  // namespace muster::agent
