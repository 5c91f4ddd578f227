// The local cluster of `muster up`: its schedulers and agents on this machine, with all their files in one
// directory.
#pragma once

#include <functional>

#include "apiclient/client.h"
#include "client/local/shape.h"
#include "common/os/files.h"
#include "proto/cli.pb.h"

namespace muster::local {

class Cluster {
 public:
  // Creates `dir` and locks it for the life of the Cluster. Blocks while another `muster up` or `muster down`
  // holds the lock.
  static Result<Cluster> Lock(const std::string& dir);

  // Starts or restarts daemons until the cluster matches `shape`, and returns when all nodes are ready.
  // Running jobs keep running.
  Result<pb::LocalCluster> Up(Shape shape);
  // Stops the first scheduler, runs its program with `options` that make it do one thing and exit, and
  // returns what that prints. Brings the cluster up if it was up, or if the program succeeds and `starts` is
  // set. Does not stop running jobs.
  Result<std::string> RunInPlaceOfScheduler(std::vector<std::string> options, bool starts,
                                            const std::string& input = "");
  // Cancels the jobs and stops all processes, but keeps the state on disk. `note` gets messages for the user
  // about delays and trouble.
  Result<pb::Shutdown> Down(const std::function<void(const std::string&)>& note);

 private:
  Cluster(std::string dir, Fd lock)
      : dir_(std::move(dir)), lock_(std::move(lock)), client_(client::LocalEndpoint(dir_)) {}

  Status StartSchedulers(Shape& shape, pb::LocalCluster& cluster);
  Status RemoveNodesFrom(uint32_t first);
  Status StartAgents(const Shape& shape, pb::LocalCluster& cluster);
  Status AwaitNodes(uint32_t count);
  Status CancelJobs(const std::function<void(const std::string&)>& note, pb::Shutdown& shutdown);

  std::string dir_;
  Fd lock_;
  client::Client client_;
};

}  // namespace muster::local
