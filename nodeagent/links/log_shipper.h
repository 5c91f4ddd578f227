// Sends spools to the scheduler, over a connection of its own. Each stream has one chunk under way at a
// time, so the busier a process is, the larger its chunks get.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "nodeagent/launch/replica.h"
#include "nodeagent/links/link.h"

namespace muster::agent {

class LogShipper {
 public:
  enum class Progress {
    kShipping,
    kStored,
    // The spools have been sent, but they lack some of the output.
    kIncomplete,
  };

  // `on_finished` gets the key of a replica once it, or one of its steps, has ended and has no more to ship.
  LogShipper(net::EventLoop& loop, Link::Route route, std::function<void(const std::string&)> on_finished);

  Link& link() { return link_; }
  // Its status or its spools have changed. This never calls `on_finished`: ask ProgressOf afterwards.
  void Update(const Replica& replica);
  void Drop(const std::string& key) { shipments_.erase(key); }
  [[nodiscard]] Progress ProgressOf(const std::string& key) const;
  [[nodiscard]] bool IsShipping(const std::string& key, uint32_t step) const;

 private:
  struct Stream {
    pb::StreamId id;
    std::string path;
    uint64_t stored = 0;
    // Known once its step has ended.
    uint64_t final_size = 0;
    enum class State { kIdle, kQueued, kSent, kDiscarded } state = State::kIdle;
  };
  struct Shipment {
    // By step and rank.
    std::map<std::pair<uint32_t, uint32_t>, Stream> streams;
    // They have ended, and had more to ship then.
    std::set<uint32_t> awaited_steps;
    bool ended = false;
  };

  Stream* Find(const pb::StreamId& id);
  void Enqueue(Stream& stream);
  void Track(const Replica& replica, const pb::Process& process, bool is_final, Shipment& shipment);
  void OnOpen();
  void OnAck(std::string_view bytes);
  // Returns the replicas that have a stream with nothing left to send.
  std::vector<std::string> SendQueued();
  void SendAndReport(std::vector<std::string> keys);

  Link link_;
  std::function<void(const std::string&)> on_finished_;
  std::map<std::string, Shipment> shipments_;
  std::deque<pb::StreamId> queue_;
  size_t unanswered_bytes_ = 0;
};

}  // namespace muster::agent
