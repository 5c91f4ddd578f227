// What the commands that work on hosts over SSH have in common: options, questions, progress and outcome.
#pragma once

#include <map>

#include "client/cli/command/command.h"
#include "client/ssh/fleet.h"

namespace muster::cli {

std::vector<Flag> SshFlags();

class SshRun {
 public:
  // `hosts` may have a USER@. One that is a node's name, and known to nobody else, is reached at its address.
  Status Plan(const ParsedFlags& given, const std::vector<std::string>& hosts,
              const pb::ListNodesResponse& nodes);

  // On each host that has not failed. `check` may find fault with one that is done.
  Status Run(const std::function<void(pb::SshOrder&)>& complete,
             const std::function<Status(const std::string& host, const pb::HostSetup&)>& check);
  // How long that may take.
  [[nodiscard]] Millis Longest() const;
  // Prints the outcome, with `done` as the word for success, and returns the exit status.
  [[nodiscard]] int Conclude(const ParsedFlags& given, const std::string& done) const;

 private:
  std::optional<std::string> Ask(const std::string& prompt);

  ssh::Fleet fleet_;
  std::vector<pb::SshOrder> orders_;
  pb::HostOutcomes outcomes_;
  // Each question is asked once, for all hosts.
  std::map<std::string, std::optional<std::string>> answers_;
};

}  // namespace muster::cli
