// A stager's way to other nodes: it gets tickets from the scheduler, and its node's agent moves the blobs.
// The calls block. Any of them may fail where the scheduler's own way still works.
#pragma once

#include <map>

#include "apiclient/transfer.h"
#include "common/os/process.h"
#include "proto/storage_api.pb.h"

namespace muster::saving {

class AgentBlobs {
 public:
  AgentBlobs(client::Client& client, std::string socket, uint32_t position)
      : client_(client), socket_(std::move(socket)), position_(position) {}

  void SetPosition(uint32_t position) { position_ = position; }
  // Stores blobs on this node and on a second one, as UploadOptions::divert wants.
  Status Replicate(const std::vector<std::string>& names, uint64_t bytes, const client::ReadNamed& read);
  // Stores blobs on this node, for the rest of the gang to fetch.
  Status Offer(const std::vector<std::string>& names, const client::ReadNamed& read);
  // Has the agent fetch blobs into its cache in the background. Their slots count up from `first_slot`.
  Status FetchEarly(const pb::GetTicketRequest& reading, const std::vector<std::string>& names,
                    uint32_t first_slot);

  [[nodiscard]] Result<net::Stream> Connect() const;
  // `request` lacks the names and the position.
  Result<pb::Ticket> GetTicket(pb::GetTicketRequest request, const std::vector<std::string>& names);

 private:
  [[nodiscard]] Status Store(const pb::Ticket& ticket, const std::vector<std::string>& names,
                             const client::ReadNamed& read) const;

  client::Client& client_;
  std::string socket_;
  uint32_t position_;
  // The nodes that have failed to take a copy, and until when they get no other.
  std::map<std::string, Millis> avoided_;
};

class AgentFeed final : public client::Feed {
 public:
  // `reading` is the request for each ticket. `has_siblings`: other replicas on this node want the same
  // blobs.
  AgentFeed(AgentBlobs& agent, pb::GetTicketRequest reading, bool is_shared, bool has_siblings)
      : agent_(agent), reading_(std::move(reading)), is_shared_(is_shared), has_siblings_(has_siblings) {}

  [[nodiscard]] bool is_shared() const override { return is_shared_; }
  Status Request(const std::vector<std::string>& names, const std::vector<uint32_t>& slots) override;
  Result<std::vector<std::string>> Next() override;
  // Returns one blob's frame.
  Result<std::string> Read(const std::string& name);

 private:
  AgentBlobs& agent_;
  pb::GetTicketRequest reading_;
  bool is_shared_;
  bool has_siblings_;
  net::Stream stream_{Fd()};
  std::optional<ReusedBuffers> buffers_;
};

}  // namespace muster::saving
