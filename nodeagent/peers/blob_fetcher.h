// Gets blobs for this node, so that the origin sends about one copy however many nodes want them.
//
// Blobs come in pieces: a large blob, or a run of small ones. The pieces of a tree are dealt out to the nodes
// of the ticket's group, by their slots. Each node fetches its own pieces from the origin, and all the others
// from the nodes that they were dealt to. A node that fails or lags passes its pieces to the next in the
// group.
//
// The calls block, and are thread-safe. A BlobFetcher must live until the process ends.
#pragma once

#include <condition_variable>

#include <map>
#include <set>

#include "nodeagent/peers/held_blobs.h"
#include "nodeagent/peers/peer_links.h"
#include "proto/storage_api.pb.h"

namespace muster::agent {

class BlobFetcher {
 public:
  using Frames = std::vector<std::string>;
  struct Piece {
    uint32_t slot = 0;
    std::vector<std::string> names;
  };
  using Deliver = std::function<Status(const Piece&, Frames)>;

  BlobFetcher(HeldBlobs& held, PeerLinks& links) : held_(held), links_(links) {}

  // Fetches many pieces at once, and gives each to `deliver`, checked and in order.
  Status Fetch(const std::shared_ptr<const Pass>& pass, const pb::PeerRequest& request,
               const Deliver& deliver);
  // Brings the pieces to this node's disk in the background. Waits only while many such are under way.
  void FetchEarly(const std::shared_ptr<const Pass>& pass, pb::PeerRequest request);
  // For a piece that another node wants from this one. What is on disk here is not checked.
  Result<Frames> FetchForPeer(const Pass& pass, const Piece& piece);

 private:
  struct Task;
  // Lets one thread at a time fetch a blob, so that the others find it on disk.
  class Claims {
   public:
    Result<Frames> With(const Piece& piece, const std::function<Result<Frames>()>& fetch);

   private:
    std::mutex mutex_;
    std::condition_variable released_;
    std::set<std::string> names_;
  };
  // Lets few requests go to an origin at a time, the lowest slot first, since a group waits for that one.
  class Turns {
   public:
    Result<Frames> With(const Pass& pass, uint32_t slot, const std::function<Result<Frames>()>& fetch);

   private:
    struct Line {
      std::multiset<uint32_t> waiting;
      int running = 0;
    };
    std::mutex mutex_;
    std::condition_variable changed_;
    // By owner and origin, so that a slow one holds up no other job.
    std::map<std::string, Line> lines_;
  };
  enum class Reading { kChecked, kUnchecked };

  // Brings this node's own pieces to its disk, one by one, for as long as they are wanted.
  void FetchAhead(const std::shared_ptr<const Pass>& pass, const std::weak_ptr<std::vector<Piece>>& wanted);
  // Takes what it can from this node's disk, and has `fetch` get the rest.
  Result<Frames> Complete(const Pass& pass, const Piece& piece, Reading reading, bool stores,
                          const std::function<Result<Frames>(const Piece&)>& fetch);
  Result<Frames> FromGroup(const Pass& pass, const Piece& piece, Task& task);
  Result<Frames> ForGroup(const Pass& pass, const Piece& piece, Reading reading);
  Result<Frames> FromHolders(const Pass& pass, const Piece& piece,
                             const google::protobuf::RepeatedPtrField<pb::BlobPeer>& holders);
  Result<Frames> FromStore(const Pass& pass, const Piece& piece);
  Status FollowLocations(const Pass& pass, const Piece& piece, pb::LocateBlobsResponse& response,
                         Frames& frames);
  Result<Frames> FromPeer(const Pass& pass, const Piece& piece, const pb::BlobPeer& peer, bool reads_through,
                          int interrupt_fd = -1);

  HeldBlobs& held_;
  PeerLinks& links_;
  // One set for each step, so that two nodes never wait for each other.
  Claims from_group_;
  Claims for_group_;
  Turns at_origin_;
  std::atomic<Millis> no_bucket_until_{};
  // By owner: how many pieces of FetchEarly are under way.
  std::mutex early_mutex_;
  std::condition_variable early_ended_;
  std::map<std::string, size_t> early_pieces_;
};

}  // namespace muster::agent
