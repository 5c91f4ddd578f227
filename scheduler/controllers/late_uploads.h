// Fetches the files that finished jobs had to leave on their nodes, once the disk and the owner's quota have
// room for them. The nodes keep their copies until the job is removed.
#pragma once

#include <deque>

#include "scheduler/agents/unsent_files.h"
#include "scheduler/data/blobs.h"

namespace muster::scheduler {

class LateUploads {
 public:
  LateUploads(net::Executor& loop, Engine& engine, Blobs& blobs, UnsentFiles& unsent, const Config& config);

 private:
  // One job's last save, as it is to be without its nodes.
  struct Upload {
    uint64_t job = 0;
    std::string owner;
    pb::FileState files;
    // The new trees, which are pinned.
    std::vector<std::string> trees = {};
    // By name: where each blob that is still missing can be read.
    std::map<std::string, pb::ReadKeptFileRequest> pieces = {};
  };

  static Status Prepare(blobs::BlobStore& store, Upload& upload);
  void LookLater();
  void BeginNext();
  void FetchNext(const std::shared_ptr<Upload>& upload);
  void Record(const std::shared_ptr<Upload>& upload);
  void End(const Upload& upload, const Status& outcome);

  Engine& engine_;
  Blobs& blobs_;
  UnsentFiles& unsent_;
  const Millis interval_;
  net::Timer timer_;
  // The jobs that this look has yet to try.
  std::deque<uint64_t> jobs_;
  std::set<uint64_t> warned_;
};

}  // namespace muster::scheduler
