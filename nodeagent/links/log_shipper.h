// Sends spools (the files with processes' output) to the scheduler, over a connection of its own. A stream
// waits for the answer to each chunk, so the busier a process is, the larger its chunks get. Only one that is
// a whole segment behind sends further chunks meanwhile.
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
    // The replica has not ended, or some of its output has not been acknowledged.
    kShipping,
    kStored,
    // The spools have been sent, but they lack some of the output.
    kIncomplete,
  };

  // `on_finished` gets a replica's key once the replica, or one of its steps, has ended and has nothing more
  // to send.
  LogShipper(net::EventLoop& loop, Link::Route route, std::function<void(const std::string&)> on_finished);

  Link& link() { return link_; }
  // Call this when the replica's status or spools have changed. Update never calls `on_finished`: ask
  // ProgressOf afterwards.
  void Update(const Replica& replica);
  // Sends the replica's spools again, as far as the scheduler lacks them: a restore has taken it back in
  // time.
  void Rewind(const std::string& key);
  void Drop(const std::string& key) { shipments_.erase(key); }
  [[nodiscard]] Progress ProgressOf(const std::string& key) const;
  [[nodiscard]] bool IsShipping(const std::string& key, uint32_t step) const;

 private:
  struct Stream {
    pb::StreamId id;
    std::string path;
    // The bytes of the spool that the scheduler has acknowledged.
    uint64_t stored = 0;
    // The bytes that the process wrote. Known once its step has ended.
    uint64_t final_size = 0;
    // The chunks that await an answer, and where the last of them ends.
    int in_flight = 0;
    uint64_t sent = 0;
    // The next chunk need not wait for those answers.
    bool runs_ahead = false;
    // Those answers are outdated.
    bool rewinds = false;
    bool is_queued = false;
    bool is_discarded = false;

    [[nodiscard]] bool is_shipping() const { return is_queued || in_flight > 0; }
    [[nodiscard]] bool may_send() const {
      // The rest of the window is for other streams.
      constexpr int kMostInFlight = 3;
      return !is_discarded && (in_flight == 0 || (runs_ahead && in_flight < kMostInFlight));
    }
  };
  struct Shipment {
    // By step and rank.
    std::map<std::pair<uint32_t, uint32_t>, Stream> streams;
    // Steps that ended with output still to send. `on_finished` is due when each has been sent.
    std::set<uint32_t> awaited_steps;
    bool ended = false;
  };

  Stream* Find(const pb::StreamId& id);
  // Does nothing if the stream may not send now.
  void Enqueue(Stream& stream);
  void Track(const Replica& replica, const pb::Process& process, bool is_final, Shipment& shipment);
  // Returns false if the spool has nothing to send.
  bool SendChunk(Stream& stream);
  void OnOpen();
  void OnAck(std::string_view bytes);
  // Sends chunks until the window is full. Returns the keys of the replicas that have a stream with nothing
  // left to send.
  std::vector<std::string> SendQueued();
  void SendAndReport(std::vector<std::string> keys);

  Link link_;
  std::function<void(const std::string&)> on_finished_;
  std::map<std::string, Shipment> shipments_;
  std::deque<pb::StreamId> queue_;
  size_t unanswered_bytes_ = 0;
};

}  // namespace muster::agent
