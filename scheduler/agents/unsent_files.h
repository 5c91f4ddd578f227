// The agents' connections for output files that were not uploaded and stayed on their nodes. Reads such
// files, and has them deleted when their job is removed.
#pragma once

#include <map>
#include <set>

#include "common/net/channel.h"
#include "proto/api.pb.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

class UnsentFiles {
 public:
  using Done = std::function<void(Result<pb::ReadKeptFileResponse>)>;

  UnsentFiles(net::Executor& loop, Engine& engine);

  // Takes a node's new connection for files, and closes its older one.
  void Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel);
  // Reads part of a file from a node. Unless this returns an error, it calls `done` once. If the node does
  // not answer, a `patient` caller gets kUnavailable, meaning "try again", until the node is declared down.
  Status Read(const std::string& user, const pb::ReadKeptFileRequest& request, bool patient, Done done);
  // Adds to `job` the directories on nodes that its record lacks, such as those of a lost node that has
  // returned.
  void Annotate(pb::Job& job) const;
  // The jobs for which any node keeps files.
  [[nodiscard]] std::set<uint64_t> Jobs() const;

 private:
  struct NodeLink {
    std::weak_ptr<net::Channel> channel;
    // By job id: the directories that the node keeps for the job.
    std::map<uint64_t, std::set<std::string>> jobs = {};
  };
  struct Pending {
    std::string node;
    Done done;
    std::unique_ptr<net::Timer> deadline;
  };

  void OnReply(const std::string& node, std::string_view bytes);
  void Finish(uint64_t serial, Result<pb::ReadKeptFileResponse> result);
  bool Send(const std::string& node, const pb::UnsentFilesOrder& order);
  void Drop(const std::string& node, uint64_t job);

  net::Executor& loop_;
  Engine& engine_;
  std::map<std::string, NodeLink> links_;
  std::map<uint64_t, Pending> pending_;
  uint64_t last_serial_ = 0;
};

}  // namespace muster::scheduler
