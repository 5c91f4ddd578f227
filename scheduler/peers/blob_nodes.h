// The nodes as keepers of blobs: what each has reported, orders to them, and tickets between them.
#pragma once

#include "scheduler/agents/agents.h"

namespace muster::scheduler {

class BlobNodes {
 public:
  using Answer = std::function<void(const Result<pb::BlobReport>&)>;

  BlobNodes(net::Executor& loop, Engine& engine, const Authority& authority, Agents& agents);

  // `listener` gets every report, before the Answer that it may be.
  void OnReport(std::function<void(const std::string& node, const pb::BlobReport&)> listener) {
    listener_ = std::move(listener);
  }
  // Calls `answer` once, and never at once. It gets kNotFound if the node lacks a blob, and kUnavailable if
  // the node has gone or does not answer.
  void Ask(const std::string& node, pb::BlobOrder order, Answer answer);
  // For an order that has no answer. A node that is not connected misses it.
  void Tell(const std::string& node, pb::BlobOrder order);

  // Whether the node has reported on its present connection, and whether it also serves other nodes.
  [[nodiscard]] bool IsConnected(const std::string& node) const;
  [[nodiscard]] bool Serves(const std::string& node) const {
    return IsConnected(node) && nodes_.at(node).peer.port() != 0;
  }
  // These two are for a node that is connected.
  [[nodiscard]] const pb::BlobPeer& PeerOf(const std::string& node) const { return nodes_.at(node).peer; }
  [[nodiscard]] uint64_t RoomOf(const std::string& node) const { return nodes_.at(node).room_bytes; }
  [[nodiscard]] bool AreOneHost(const std::string& one, const std::string& other) const;

  // Lets `node` read blobs together with `readers`, which are nodes too, and signs the grant.
  [[nodiscard]] pb::Ticket TicketToRead(pb::Grant grant, const std::string& node,
                                        const std::vector<std::string>& readers) const;
  [[nodiscard]] pb::Ticket Sign(pb::Grant grant) const;
  [[nodiscard]] Result<pb::Grant> Verify(const pb::Ticket& ticket) const;

 private:
  struct Node {
    uint64_t connection = 0;
    pb::BlobPeer peer;
    uint64_t room_bytes = 0;
  };
  struct Question {
    std::string node;
    uint64_t connection;
    Millis deadline;
    Answer answer;
  };

  void Take(const std::string& node, const pb::BlobReport& report);
  void WatchQuestions();

  net::Executor& loop_;
  Engine& engine_;
  const Authority& authority_;
  Agents& agents_;
  std::function<void(const std::string&, const pb::BlobReport&)> listener_;
  std::map<std::string, Node> nodes_;
  std::map<uint64_t, Question> questions_;
  // It starts at random, so that no late answer to an earlier scheduler fits.
  uint64_t last_serial_;
  net::Timer watch_;
};

}  // namespace muster::scheduler
