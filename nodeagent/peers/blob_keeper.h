// The node's part in moving blobs: carries out the scheduler's orders to keep, send and release them, tells
// it what the node has, and serves them. Use it on the event loop's thread; it must live until the process
// ends.
#pragma once

#include "nodeagent/peers/blob_server.h"

namespace muster::agent {

class BlobKeeper {
 public:
  BlobKeeper(net::EventLoop& loop, const Config& config, std::function<void(pb::BlobReport)> send);

  Status SetIdentity(const Identity& identity) { return links_.SetIdentity(identity, config_); }
  // For each connection that the scheduler accepts. `address` is the node's.
  void OnWelcome(const std::string& address, Millis uptime);
  void Obey(const pb::BlobOrder& order);
  // Reports if the data sets in the users' caches have changed, or the room for blobs.
  void Look();
  // Deletes blobs that need not stay. This one blocks, and is thread-safe.
  void Evict(uint64_t bytes) { held_.Trim(bytes); }

 private:
  void LookLater();
  // These two run on the worker, so that no report overtakes a change to the sets.
  void Report(uint64_t serial, const Status& outcome, const std::vector<uint32_t>& sizes = {});
  void Keep(const pb::BlobOrder& order);
  // These two run on threads of their own.
  Status FetchToKeep(const pb::BlobOrder::Keep& order);
  Status Send(const pb::BlobOrder::Send& order);

  net::EventLoop& loop_;
  const Config& config_;
  std::function<void(pb::BlobReport)> send_;
  HeldBlobs held_;
  PeerLinks links_;
  BlobFetcher fetcher_{held_, links_};
  BlobServer server_;
  net::Timer timer_;
  Millis next_trim_{};
  // Only the worker uses these two.
  uint64_t reported_room_bytes_ = 0;
  std::set<std::string> data_sets_;
  net::Worker worker_{loop_};
};

}  // namespace muster::agent
