// A scheduler and its agents on this machine, all in one directory.
#pragma once

#include <functional>

#include "apiclient/client.h"
#include "client/local/shape.h"
#include "common/os/files.h"
#include "proto/cli.pb.h"

namespace muster::local {

class Cluster {
 public:
  // Makes the directory, and waits for any other `muster up` or `muster down` that works on it.
  static Result<Cluster> Lock(const std::string& dir);

  // Starts whatever does not run as `shape` says, and returns when all nodes are ready. Jobs run on.
  Result<pb::LocalCluster> Up(Shape shape);
  // Jobs run on, and the cluster is up afterwards.
  Status Restore(const std::string& backup_dir);
  // Cancels the jobs and stops all processes. It keeps the state. `note` hears of delays and trouble.
  Result<pb::Shutdown> Down(const std::function<void(const std::string&)>& note);

 private:
  Cluster(std::string dir, Fd lock)
      : dir_(std::move(dir)), lock_(std::move(lock)), client_(client::LocalEndpoint(dir_)) {}

  Result<pid_t> StartScheduler(Shape& shape);
  Status RemoveNodesFrom(uint32_t first);
  Status StartAgents(const Shape& shape, pb::LocalCluster& cluster);
  Status AwaitNodes(uint32_t count);
  Status CancelJobs(const std::function<void(const std::string&)>& note, pb::Shutdown& shutdown);

  std::string dir_;
  Fd lock_;
  client::Client client_;
};

}  // namespace muster::local
