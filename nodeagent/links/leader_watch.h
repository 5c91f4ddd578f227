// Knows the cluster's schedulers, and points the node's links at the one that leads. With standbys it keeps a
// connection to each, on which a scheduler says when it takes over: a leader whose host has died says
// nothing. Use it on the event loop's thread.
#pragma once

#include <list>

#include "nodeagent/links/link.h"
#include "proto/agent.pb.h"

namespace muster::agent {

class LeaderWatch {
 public:
  // Changes `*route.scheduler`. `on_new_leader` gets an open link to a scheduler that has taken over, and
  // must take its connection for the control link: hundreds of handshakes at once would hold that scheduler
  // up.
  LeaderWatch(net::EventLoop& loop, Link::Route route, std::vector<net::HostPort> configured,
              std::function<void(Link&)> on_new_leader);

  // Takes up what ToText gave in an earlier process. Anything else is passed over.
  void Restore(std::string_view text);
  // The leader's address on one line, as in a SchedulerFile; then all addresses, the epoch and the term.
  [[nodiscard]] std::string ToText() const;

  // For each message on the control link. Fails for a Welcome from a term that has ended.
  Status OnMessage(const pb::SchedulerMessage& message);
  // The control link has broken, so its next try goes to another scheduler if there is one.
  void OnBreak();

 private:
  void Watch(std::vector<net::HostPort> addresses);
  // Dials again the links whose connections the control link has taken.
  void Rewatch();
  void OnNews(Link& from, std::string_view bytes);

  net::EventLoop& loop_;
  const Link::Route route_;
  const std::vector<net::HostPort> configured_;
  const std::function<void(Link&)> on_new_leader_;
  // Empty without standbys.
  std::vector<net::HostPort> addresses_;
  std::list<Link> links_;
  // The epoch and term of the last Welcome, and the latest of which a scheduler has said that it leads it.
  std::pair<uint64_t, uint64_t> welcomed_in_;
  std::pair<uint64_t, uint64_t> announced_;
  // Where the next try should go, if a scheduler has said so.
  std::optional<net::HostPort> hint_;
  // The last scheduler that welcomed the node.
  std::optional<net::HostPort> last_leader_;
};

}  // namespace muster::agent
