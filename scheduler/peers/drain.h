// Moves saves from the nodes that keep them into the file store, behind the training's back.
//
// A job drains in passes. A pass pins the job's files as they are, and sends all that nodes keep of them; the
// saves that come and go meanwhile are never sent. So the store gets the newest save as often as it can.
#pragma once

#include "scheduler/peers/copies.h"

namespace muster::scheduler {

// Whether every blob of the files can be had. Reads their trees.
bool CanBeHad(const blobs::BlobStore& store, const std::string& owner, const pb::FileSet& files);

class Drain {
 public:
  Drain(net::Executor& loop, Engine& engine, Blobs& blobs, BlobNodes& nodes, Copies& copies);

  // Adds to `job` what only nodes have of it.
  void Annotate(pb::Job& job) const;

 private:
  // Blobs of one set that one node sends together.
  struct Batch {
    uint64_t set;
    blobs::BlobStore::Sizes blobs;
  };
  struct Plan {
    std::map<uint64_t, blobs::BlobStore::Sizes> undrained;
    // The id of the file store, if it is a bucket.
    std::string bucket;
    Status store;
    bool is_whole = true;
  };
  struct Pass {
    uint64_t job = 0;
    std::string owner;
    pb::FileSet files;
    Blobs::Trees pinned;
    std::vector<pb::CopySet> sets;
    std::string bucket = {};
    std::deque<Batch> left = {};
    size_t under_way = 0;
    bool is_whole = true;
    Status status = {};
  };
  struct Job {
    bool is_draining = false;
    Millis next_pass{};
    std::string trouble;
  };
  using PassPtr = std::shared_ptr<Pass>;

  void Tick();
  // Those of a job's sets that belong to a save, and not to one that is still being made.
  [[nodiscard]] std::vector<pb::CopySet> DueSets(const pb::JobRecord& job,
                                                 const std::vector<const Copies::Set*>& sets) const;
  void Begin(const pb::JobRecord& job, std::vector<pb::CopySet> sets);
  static Result<Plan> MakePlan(blobs::BlobStore& store, const Pass& pass, bool has_dead_sets);
  void Follow(const PassPtr& pass, const Result<Plan>& plan);
  void GoOn(const PassPtr& pass);
  void End(const Pass& pass);
  // To the bucket, unless that is empty or the node cannot reach it. Tries the set's other nodes after those
  // in `tried`.
  void Send(const std::string& bucket, const Batch& batch, std::set<std::string> tried,
            const Blobs::Done& done);
  void SendToBucket(const std::string& bucket, const Batch& batch, const std::string& node,
                    pb::BlobOrder order, const Blobs::Done& done);

  net::Executor& loop_;
  Engine& engine_;
  Blobs& blobs_;
  BlobNodes& nodes_;
  Copies& copies_;
  std::map<uint64_t, Job> jobs_;
  // By node: how many batches it is sending, and until when it sends them through the scheduler.
  std::map<std::string, size_t> sending_;
  std::map<std::string, Millis> no_bucket_until_;
};

}  // namespace muster::scheduler
