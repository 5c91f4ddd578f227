// Keeps the files of jobs that the scheduler could not take. The files stay in DIR/REPLICA@USER until their
// job is removed, and the scheduler reads them over a connection of their own.
#pragma once

#include "nodeagent/launch/replicas.h"
#include "nodeagent/links/link.h"

namespace muster::agent {

class UnsentFiles {
 public:
  UnsentFiles(net::EventLoop& loop, Link::Route route, std::string dir, Replicas& replicas);

  Link& link() { return link_; }
  [[nodiscard]] std::string PathFor(const Replica& replica) const;
  // Moves the replica's files to PathFor(replica). Call it before the replica's directory is deleted.
  Status Keep(const Replica& replica);

 private:
  void ListJobs();
  void OnOrder(std::string_view bytes);
  Result<Fd> OpenFile(const pb::UnsentFilesOrder::Read& read);
  void Drop(uint64_t job);

  net::EventLoop& loop_;
  std::string dir_;
  Replicas& replicas_;
  Link link_;
  net::Worker worker_{loop_};
};

}  // namespace muster::agent
