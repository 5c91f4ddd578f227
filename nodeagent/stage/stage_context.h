// What all of the stager's tasks share.
#pragma once

#include "apiclient/transfer.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/spawn.h"

namespace muster::stage {

class StageContext {
 public:
  struct Command {
    std::vector<std::string> args;
    Environment environment;
    // Null: on the host.
    const pb::ExecEnvironment* exec_env = nullptr;
    // For progress. Empty: it is quick.
    std::string activity = {};
    // Turns its output so far into how far it has got.
    std::function<std::string(std::string_view)> extent = {};
  };
  struct Outcome {
    int exit_code;
    // The ends of the two.
    std::string out;
    std::string err;
  };

  StageContext(pb::StagePlan plan, client::Client client)
      : plan_(std::move(plan)), dir_(plan_.replica_dir()), client_(std::move(client)) {}

  [[nodiscard]] const pb::SupervisorPlan& plan() const { return plan_.plan(); }
  [[nodiscard]] const pb::Prepare& prepare() const { return plan().prepare(); }
  [[nodiscard]] const supervisor::ReplicaDir& dir() const { return dir_; }
  [[nodiscard]] std::string CacheDir() const { return Resolve(plan().cache_dir(), prepare().user()); }
  // 0 for the replica's own stager.
  [[nodiscard]] uint32_t step_container() const { return plan_.step_container(); }
  client::Client& client() { return client_; }

  void Report(const pb::StageReport& report) const;
  // Waits for the supervisor's next order. The stager ends if the supervisor has.
  [[nodiscard]] static pb::StageOrder AwaitOrder();
  void Note(const std::string& text) const;
  void ShowProgress(const std::string& activity, const std::string& extent = "",
                    const std::string& output = "") const;
  // It speaks up once a second, and not at all for what is quick.
  [[nodiscard]] trees::Meter MeterFor(const std::string& activity) const;

  // The path of an entry of the user's cache, which stays for as long as the stager does.
  Result<std::string> HoldCache(const std::string& entry);
  // While the result is open, no other stager builds that entry.
  Result<Fd> LockCache(const std::string& path, const std::string& activity) const;
  Result<trees::Entries> ReadTree(const std::string& tree);
  // An error in `entries` becomes one of `activity`, like any other.
  Status Fetch(const Result<trees::Entries>& entries, const std::string& to, trees::Purpose purpose,
               const std::string& activity, const std::string& cache_dir = "");

  // With `merged`, all its output is in `err`.
  Result<Outcome> Run(const Command& command, bool merged) const;
  // An exit code that is not 0 is an error about `what`, and is kept for the report with the last output.
  Status RunToSuccess(const Command& command, const std::string& what);
  void KeepFailure(const Outcome& outcome);
  void ReportFailure(const Error& error);

 private:
  pb::StagePlan plan_;
  supervisor::ReplicaDir dir_;
  client::Client client_;
  std::vector<Fd> held_;
  pb::StageReport::Failure failure_;
};

std::string LastLine(std::string_view output);
// For when the supervisor has died. Without a cgroup, nobody else could find a container's processes.
[[noreturn]] void ExitWithDescendants();

}  // namespace muster::stage
