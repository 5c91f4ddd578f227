// Starts and stops the processes of a local cluster.
#pragma once

#include <string>
#include <vector>

#include "common/base/units.h"
#include "common/os/files.h"

namespace muster::local {

// One scheduler, agent or member of etcd. Its state is in `dir`/`name`/, with `name`.yaml and `name`.log
// beside that.
class Daemon {
 public:
  Daemon(std::string program, const std::string& dir, const std::string& name)
      : program_(std::move(program)), base_(dir + "/" + name), state_dir_(base_) {}
  // One whose state is elsewhere, and that `option` makes something else than the program usually is.
  Daemon(std::string program, const std::string& dir, const std::string& name, std::string state_dir,
         std::string option)
      : program_(std::move(program)),
        base_(dir + "/" + name),
        state_dir_(std::move(state_dir)),
        options_{std::move(option)} {}

  // Makes the daemon run with the configuration text `config`, restarting it if the text has changed.
  // `user_config` is the path of a further file that overrides `config`, or empty. Does not wait for
  // readiness.
  Status Ensure(const std::string& config, const std::string& user_config);
  // Runs the program with `options` that make it do one thing and exit, such as --check, and waits for it.
  Status RunOnce(const std::vector<std::string>& options);
  // Call it after Ensure. Waits until the daemon serves, and returns its pid, or the error with which it
  // failed to start.
  Result<pid_t> AwaitReady();
  [[nodiscard]] bool IsRunning() const { return pid() != 0; }
  // 0 if it is not running.
  [[nodiscard]] pid_t pid() const;
  // Sends SIGTERM, then SIGKILL after `grace`, and waits for the daemon to exit.
  void Stop(Millis grace = std::chrono::seconds(10)) const;
  // Stops the daemon and deletes its state, configuration and log.
  Status Remove() const;
  [[nodiscard]] const std::string& state_dir() const { return state_dir_; }

 private:
  Status Spawn(const std::vector<std::string>& options, int log_fd);

  std::string program_;
  std::string base_;
  std::string state_dir_;
  std::vector<std::string> options_;
  pid_t pid_ = 0;
  Fd ready_;
};

// Sends SIGTERM to the supervisors left over from the cluster in `dir`, which ends their jobs, and waits for
// them.
void StopSupervisors(const std::string& dir);

}  // namespace muster::local
