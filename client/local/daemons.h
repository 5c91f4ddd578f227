// The processes of a local cluster.
#pragma once

#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster::local {

// It has DIR/NAME/ for its state, DIR/NAME.yaml and DIR/NAME.log.
class Daemon {
 public:
  Daemon(std::string program, const std::string& dir, const std::string& name)
      : program_(std::move(program)), base_(dir + "/" + name) {}

  // Starts it, unless it already runs with just this `config`. `user_config` is a path, or empty.
  Status Ensure(const std::string& config, const std::string& user_config);
  // For options with which it does one thing and exits.
  Status RunOnce(const std::vector<std::string>& options);
  // After Ensure. Returns its pid, or the error with which it gave up.
  Result<pid_t> AwaitReady();
  [[nodiscard]] bool IsRunning() const;
  void Stop() const;
  // With all its files.
  Status Remove() const;
  [[nodiscard]] const std::string& state_dir() const { return base_; }

 private:
  Status Spawn(const std::vector<std::string>& options, int log_fd);

  std::string program_;
  std::string base_;
  pid_t pid_ = 0;
  Fd ready_;
};

// Ends whatever supervisors are left below `dir`, with their jobs, and waits for them.
void StopSupervisors(const std::string& dir);

}  // namespace muster::local
