// What all of the stager's tasks share: the plan, the connections to the supervisor and the scheduler, the
// user's cache, and a way to run commands.
#pragma once

#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/spawn.h"
#include "nodeagent/saving/agent_blobs.h"

namespace muster::stage {

class StageContext {
 public:
  struct Command {
    std::vector<std::string> args;
    Environment environment;
    // The container and working directory to run in. Null: the command runs on the host.
    const pb::ExecEnvironment* exec_env = nullptr;
    // What to show as progress while the command runs. Empty: no progress is shown.
    std::string activity = {};
    // Optional. Turns the command's output so far into a measure of progress, such as "3 layers begun".
    std::function<std::string(std::string_view)> extent = {};
  };
  struct Outcome {
    int exit_code;
    // The last MiB of stdout and of stderr.
    std::string out;
    std::string err;
  };

  StageContext(pb::StagePlan plan, client::Client client)
      : plan_(std::move(plan)),
        dir_(plan_.replica_dir()),
        client_(std::move(client)),
        agent_(client_, plan_.plan().blob_socket(), prepare().id().position()) {}

  [[nodiscard]] const pb::SupervisorPlan& plan() const { return plan_.plan(); }
  [[nodiscard]] const pb::Prepare& prepare() const { return plan().prepare(); }
  [[nodiscard]] const supervisor::ReplicaDir& dir() const { return dir_; }
  [[nodiscard]] std::string CacheDir() const {
    return supervisor::UserCacheDir(plan().cache_dir(), prepare().user());
  }
  // Nonzero if this stager only makes a container for steps. 0 for the replica's own stager.
  [[nodiscard]] uint32_t step_container() const { return plan_.step_container(); }
  [[nodiscard]] bool has_own_shm() const { return plan_.has_own_shm(); }
  client::Client& client() { return client_; }
  saving::AgentBlobs& agent() { return agent_; }
  // Makes this the context of another attempt's replica. `news` is as in StageOrder.resume.
  void Resume(const pb::Prepare& news);
  // Has CheckAgain run `check`, which fails if something that has been prepared does not suit a later
  // attempt.
  void AddCheck(std::function<Status()> check) { checks_.push_back(std::move(check)); }
  Status CheckAgain() const;
  // Has the installers take these versions, as for a rerun.
  void Pin(const std::map<std::string, std::string>& packages);

  // Sends `report` to the supervisor. Exits the stager if the supervisor has gone.
  void Report(const pb::StageReport& report) const;
  // Blocks until the supervisor's next order. Exits the stager if the supervisor has gone.
  [[nodiscard]] static pb::StageOrder AwaitOrder();
  // Adds a line to the job's log.
  void Note(const std::string& text) const;
  void ShowProgress(const std::string& activity, const std::string& extent = "",
                    const std::string& output = "") const;
  // A Meter that shows progress at most once a second, and not at all during the first second.
  [[nodiscard]] trees::Meter MeterFor(const std::string& activity) const;

  // Returns the path of an entry in the user's cache, and protects the entry from eviction while the stager
  // lives.
  Result<std::string> HoldCache(const std::string& entry);
  // Locks the cache entry at `path`, so that no other stager builds it while the result is open. Shows
  // `activity` while it waits for the lock.
  Result<Fd> LockCache(const std::string& path, const std::string& activity) const;
  Result<trees::Entries> ReadTree(const std::string& tree, const std::string& cache_dir = "");
  // Downloads `entries` into the directory `to`. Any error, including one passed in as `entries`, is returned
  // as kFailed and prefixed with `activity`.
  Status Fetch(const Result<trees::Entries>& entries, const std::string& to, trees::Purpose purpose,
               const std::string& activity, const std::string& cache_dir = "");

  // Like that, for the blobs of another job or a project. `reading` says where they are; see GetTicket.
  Status Fetch(const trees::Entries& entries, const std::string& job, client::DownloadTarget target,
               const pb::GetTicketRequest& reading, const std::string& activity);

  // Runs a command to its end. A nonzero exit code is no error. With `merged`, all output is in `err`.
  Result<Outcome> Run(const Command& command, bool merged) const;
  // Has Run call `task` again and again while it waits. The task is brief, and returns whether it has more to
  // do at once. Empty for none.
  void SetSideTask(std::function<bool()> task) { side_task_ = std::move(task); }
  // Like Run, but a nonzero exit code is an error that names `what`, and is passed to KeepFailure.
  Status RunToSuccess(const Command& command, const std::string& what);
  // Remembers a command's exit code and last lines for ReportFailure.
  void KeepFailure(const Outcome& outcome);
  void ReportFailure(const Error& error);

 private:
  pb::StagePlan plan_;
  supervisor::ReplicaDir dir_;
  client::Client client_;
  saving::AgentBlobs agent_;
  std::vector<std::function<Status()>> checks_;
  std::vector<Fd> held_;
  pb::StageReport::Failure failure_;
  std::function<bool()> side_task_;
};

std::string LastLine(std::string_view output);
// Kills the stager's descendants and exits, for when the supervisor has gone. Without a cgroup, nobody else
// could find a container's processes.
[[noreturn]] void ExitWithDescendants();

}  // namespace muster::stage
