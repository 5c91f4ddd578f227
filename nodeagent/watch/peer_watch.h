// Probes the hosts that the node's replicas are told to watch, and reports those that stop answering. A probe
// is a TCP connection to a closed port. The host's kernel refuses it, however busy the host is and whether or
// not its agent runs. Use it on the event loop's thread.
#pragma once

#include <deque>
#include <map>

#include "nodeagent/launch/replicas.h"

namespace muster::agent {

class PeerWatch {
 public:
  // `on_missed` is called after each round of probes in which a host is missed, and after the next.
  PeerWatch(net::EventLoop& loop, const Replicas& replicas, net::Task on_missed)
      : replicas_(replicas), on_missed_(std::move(on_missed)), timer_(loop) {}

  // Call it when a replica has been started or adopted.
  void Include(const Replica& replica);
  [[nodiscard]] pb::PeerReport Report() const;

 private:
  struct Host {
    pb::LinkTarget target;
    // The probes that are under way, oldest first.
    std::deque<Result<Fd>> probes;
    // A firewall may drop all probes. Such a host is never missed.
    bool has_answered = false;
    int silent_rounds = 0;
    // Rounds since a running replica last named the host.
    int unwanted_rounds = 0;
  };

  void Round();
  static void Probe(Host& host);

  const Replicas& replicas_;
  net::Task on_missed_;
  net::Timer timer_;
  bool is_running_ = false;
  bool missed_any_ = false;
  // By node.
  std::map<std::string, Host> hosts_;
};

}  // namespace muster::agent
