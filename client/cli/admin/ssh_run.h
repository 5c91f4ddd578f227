// What the commands that work on hosts over SSH have in common: options, questions, progress and outcome.
#pragma once

#include <map>

#include "client/cli/command/command.h"
#include "client/ssh/fleet.h"

namespace muster::cli {

// The cluster, as an administrator found it before any host was touched.
struct Headquarters {
  client::Client client;
  pb::Cluster cluster;
  pb::ListNodesResponse nodes;
};

Result<Headquarters> ConnectAsAdmin();
// An order that brings the programs which lie beside this one. Fails unless they are of the scheduler's
// release.
Result<pb::SshOrder> OfferPrograms(const pb::Cluster& cluster, pb::SshOrder::Action action);

std::vector<Flag> SshFlags();

// One command's work on a list of hosts. Call Plan, then Run (once or more), then Conclude.
class SshRun {
 public:
  // Reads the SSH options and checks the names in `hosts`, each [USER@]HOST. A HOST that does not resolve,
  // but is the name of one of `nodes`, will be reached at that node's address.
  Status Plan(const ParsedFlags& given, const std::vector<std::string>& hosts,
              const pb::ListNodesResponse& nodes);

  // Works on each host that has not failed yet. `complete` fills in each host's order, or skips the host by
  // leaving it without an action. `check` runs after a host has succeeded, and can still fail that host. A
  // host's failure is printed and recorded, not returned.
  Status Run(const std::function<void(pb::SshOrder&)>& complete,
             const std::function<Status(const std::string& host, const pb::HostSetup&)>& check);
  [[nodiscard]] bool has_failed() const;
  // An upper bound on how long Run takes, not counting time spent at prompts.
  [[nodiscard]] Millis Longest() const;
  // Prints the outcome, with `done` as the word for success, and returns the exit status.
  [[nodiscard]] int Conclude(const ParsedFlags& given, const std::string& done) const;

 private:
  std::optional<std::string> Ask(const std::string& prompt);

  ssh::Fleet fleet_;
  std::vector<pb::SshOrder> orders_;
  pb::HostOutcomes outcomes_;
  // By prompt, so that the user is asked each question once for all hosts.
  std::map<std::string, std::optional<std::string>> answers_;
};

}  // namespace muster::cli
