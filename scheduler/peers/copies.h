// Keeps each save's blobs on two nodes until the file store has them: chooses the second node, follows which
// nodes have each CopySet, and has a lost copy made again.
#pragma once

#include <random>

#include "proto/storage_api.pb.h"
#include "scheduler/data/blobs.h"
#include "scheduler/peers/blob_nodes.h"

namespace muster::scheduler {

class Copies {
 public:
  struct Set {
    pb::CopySet record;
    // 0 for one from before this scheduler started.
    int64_t made_micros = 0;
    Millis next_repair{};
    bool is_being_written = false;
    bool has_changed = false;
  };

  Copies(net::Executor& loop, Engine& engine, Blobs& blobs, BlobNodes& nodes);

  // Chooses a second node for blobs of a replica on `node`. Fails with kNotFound if there is none.
  Result<pb::Ticket> BeginUpload(const pb::JobRecord& job, const std::string& node,
                                 const pb::GetTicketRequest& request);
  // The KeepCopies method.
  Status Keep(const Caller& caller, const pb::KeepCopiesRequest& request, const Blobs::Done& done);
  // Has the nodes release a set that the blob store no longer has.
  void Forget(uint64_t set);
  // The node has turned out to lack some of the set.
  void DropHolder(uint64_t set, const std::string& node);

  [[nodiscard]] const std::map<uint64_t, Set>& sets() const { return sets_; }
  // The set's nodes that are connected.
  [[nodiscard]] std::vector<std::string> ConnectedHolders(uint64_t set) const;
  // How many of its nodes are not down.
  [[nodiscard]] size_t CountLiving(const pb::CopySet& set) const;
  // Why the set cannot be read now: kUnavailable if one of its nodes may be back soon, and else kNotFound.
  [[nodiscard]] Error WhyOutOfReach(uint64_t set) const;
  // Whether a replica of the job is sending blobs to another node.
  [[nodiscard]] bool IsUploading(uint64_t job) const;
  // `tick` is called a few times a second while there are sets.
  void OnTick(net::Task tick) { tick_ = std::move(tick); }
  // Tells the core of a step of the job's drain, unless the job is gone.
  void NoteDrain(uint64_t job, core::FilesDrained::Step step, const pb::FileSet& files = {});

 private:
  struct Upload {
    uint64_t job;
    std::string attempt_uid;
    std::string to;
    uint64_t bytes;
    Millis given_up_at;
  };

  [[nodiscard]] bool IsInService(const std::string& node) const;
  // Empty if no node will do. `gang` are nodes that will need the blobs at a restart.
  [[nodiscard]] std::string ChooseSecond(const std::vector<std::string>& holders,
                                         const std::set<std::string>& gang, uint64_t bytes,
                                         const std::set<std::string>& avoided) const;
  void Add(pb::CopySet record, const Blobs::Done& done);
  void OnReport(const std::string& node, const pb::BlobReport& report);
  void Release(const std::string& node, uint64_t set);
  void TickLater();
  void Review();
  void Repair(Set& set);
  void Write(Set& set);

  net::Executor& loop_;
  Engine& engine_;
  Blobs& blobs_;
  BlobNodes& nodes_;
  std::mt19937_64 random_;
  std::map<uint64_t, Set> sets_;
  // The sets that nodes have been told to keep, and that are not yet in `sets_`.
  std::set<uint64_t> unfinished_;
  // By the signature of their tickets.
  std::map<std::string, Upload> uploads_;
  // Until when a node that has failed to take a copy gets no other.
  std::map<std::string, Millis> failed_until_;
  size_t repairs_ = 0;
  // The nodes that the core takes to have only copies.
  std::set<std::string> sole_holders_;
  net::Task tick_ = [] {};
  net::Timer timer_;
};

}  // namespace muster::scheduler
