// The real core and store between scripted users and model nodes. tests/scenarios/README.md has the commands.
#pragma once

#include <map>
#include <optional>

#include "scheduler/core/core.h"
#include "scheduler/store/store.h"
#include "tests/support.h"

namespace muster::scenario {

class World {
 public:
  World();

  // Runs the commands as one batch and returns what came of it. It also checks the invariants.
  std::string Run(const std::vector<std::string>& commands);

 private:
  struct Command;
  struct Replica {
    std::string node;
    pb::ReplicaReport report;
    pb::Prepare prepare;
    pb::Start start = {};
    bool told_to_stop = false;
  };

  void Execute(const std::string& line);
  void Submit(const Command& command);
  void Configure(const Command& command);
  void Join(const Command& command);
  void Wait(const Command& command);
  void ReportPeers(const Command& command);
  void Act(const Command& command, Replica& replica);
  void Exit(const Command& command, Replica& replica);
  void ShowVariables(const Command& command, const Replica& replica);
  void Apply(core::Input input);
  void Tell(const std::string& node, pb::AgentMessage message);
  void Restart();
  void Commit();
  void Deliver(const core::Message& message);
  void CheckInvariants();

  TempDir dir_;
  store::Store store_;
  std::optional<core::Core> core_;
  core::Settings settings_{.files_dir = "/files", .shared_paths = {"/"}};
  core::Now now_;
  uint64_t seed_ = 0;
  std::set<std::string> connected_;
  // By node. Each is sent again with the node's heartbeats.
  std::map<std::string, pb::AgentMessage> peer_reports_;
  // By job, attempt and position.
  std::map<std::tuple<uint64_t, uint32_t, uint32_t>, Replica> replicas_;
  std::string transcript_;
};

}  // namespace muster::scenario
