// The agents' connections for outputs that stayed on their nodes: reading them, and having them deleted.
#pragma once

#include <map>
#include <set>

#include "common/net/channel.h"
#include "proto/api.pb.h"
#include "scheduler/engine/engine.h"

namespace muster::server {

class UnsentFiles {
 public:
  using Done = std::function<void(Result<pb::ReadKeptFileResponse>)>;

  UnsentFiles(net::Executor& loop, Engine& engine);

  // It replaces the node's older connection.
  void Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel);
  // Calls back once, unless it returns an error. A `patient` caller is told to try again until the node is
  // down.
  Status Read(const std::string& user, const pb::ReadKeptFileRequest& request, bool patient, Done done);
  // Adds the directories that the job's record lacks, such as those of a node that was lost and has returned.
  void Annotate(pb::Job& job) const;

 private:
  struct NodeLink {
    std::weak_ptr<net::Channel> channel;
    // The directories that it has of each.
    std::map<uint64_t, std::set<std::string>> jobs = {};
  };
  struct Pending {
    std::string node;
    Done done;
    std::unique_ptr<net::Timer> deadline;
  };

  void OnReply(const std::string& node, std::string_view bytes);
  void Finish(uint64_t serial, Result<pb::ReadKeptFileResponse> result);
  bool Send(const std::string& node, const pb::KeptOrder& order);
  void Drop(const std::string& node, uint64_t job);

  net::Executor& loop_;
  Engine& engine_;
  std::map<std::string, NodeLink> links_;
  std::map<uint64_t, Pending> pending_;
  uint64_t last_serial_ = 0;
};

}  // namespace muster::server
