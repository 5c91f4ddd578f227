#include "nodeagent/saving/agent_blobs.h"

#include <sys/socket.h>

#include <atomic>
#include <span>

#include "common/base/parallel.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "common/os/unix_socket.h"

namespace muster::saving {
namespace {

// The agent has shorter limits on all that it waits for, so this one is for an agent that hangs.
constexpr Millis kAgentPatience = std::chrono::minutes(3);

Result<pb::PeerReply> ReadAgentReply(net::Stream& stream) {
  MUSTER_ASSIGN(const std::string bytes, stream.ReadMessage(net::Patience::For(kAgentPatience)));
  pb::PeerReply reply;
  if (!reply.ParseFromString(bytes)) return Invalid("the agent's answer is malformed");
  if (!reply.error().empty())
    return Error{reply.is_mismatch() ? ErrorCode::kConflict : ErrorCode::kFailed, reply.error()};
  return reply;
}

}  // namespace

Result<net::Stream> AgentBlobs::Connect() const {
  constexpr int kBufferBytes = 4 << 20;
  MUSTER_ASSIGN(Fd socket, ConnectUnix(socket_, SOCK_STREAM));
  setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUF, &kBufferBytes, sizeof(int));
  return net::Stream(std::move(socket));
}

Result<pb::Ticket> AgentBlobs::GetTicket(pb::GetTicketRequest request,
                                         const std::vector<std::string>& names) {
  if (!Exists(socket_)) return Error{ErrorCode::kNotFound, "this node's agent serves no blobs"};
  request.set_position(position_);
  request.mutable_names()->Assign(names.begin(), names.end());
  return client_.Call<pb::Ticket>("GetTicket", request);
}

Status AgentBlobs::Store(const pb::Ticket& ticket, const std::vector<std::string>& names,
                         const client::ReadNamed& read) const {
  constexpr size_t kConnections = 4;
  const ReusedBuffers buffers;
  std::atomic<size_t> next = 0;
  const auto send = [&]() -> Status {
    MUSTER_ASSIGN(net::Stream stream, Connect());
    pb::PeerRequest request;
    for (*request.mutable_ticket() = ticket;; request.Clear()) {
      for (size_t bytes = 0, at = 0; bytes < trees::kBlobBytes && (at = next++) < names.size();) {
        const auto content = read(names[at]);
        if (!content.ok()) return Error{ErrorCode::kConflict, content.error().message};
        request.add_names(names[at]);
        request.add_frames(trees::Compress(*content));
        bytes += content->size();
      }
      if (request.names().empty()) return {};
      MUSTER_TRY(stream.WriteMessage(request.SerializeAsString(), net::Patience::For(kAgentPatience)));
      MUSTER_TRY(ReadAgentReply(stream));
    }
  };
  return ParallelFor(kConnections, kConnections, [&](size_t) {
    Status sent = send();
    if (!sent.ok()) next = names.size();
    return sent;
  });
}

Status AgentBlobs::Replicate(const std::vector<std::string>& names, uint64_t bytes,
                             const client::ReadNamed& read) {
  // With more, the fault is hardly theirs.
  constexpr size_t kMostAvoided = 2;
  std::erase_if(avoided_, [](const auto& each) { return each.second < net::MonotonicNow(); });
  while (avoided_.size() < kMostAvoided) {
    MUSTER_TRY(Connect());
    pb::GetTicketRequest request;
    request.set_purpose(pb::GetTicketRequest::SAVE);
    request.set_bytes(bytes);
    for (const auto& [node, until] : avoided_) request.add_avoid(node);
    pb::KeepCopiesRequest keep;
    MUSTER_ASSIGN(*keep.mutable_ticket(), GetTicket(request, names));
    Status stored = Store(keep.ticket(), names, read);
    keep.set_withdraw(!stored.ok());
    if (const auto kept = client_.Call<pb::KeepCopiesResponse>("KeepCopies", keep); stored.ok() && !kept.ok())
      stored = kept.error();
    pb::Grant grant;
    if (stored.ok() || stored.error().code == ErrorCode::kConflict ||
        !grant.ParseFromString(keep.ticket().grant()))
      return stored;
    avoided_[grant.holders(0).node()] = net::MonotonicNow() + std::chrono::minutes(5);
  }
  return Error{ErrorCode::kUnavailable, "no other node takes a copy"};
}

Status AgentBlobs::Offer(const std::vector<std::string>& names, const client::ReadNamed& read) {
  pb::GetTicketRequest request;
  request.set_purpose(pb::GetTicketRequest::OFFER);
  for (size_t start = 0; start < names.size(); start += trees::kMaxBatchBlobs) {
    const auto part =
        std::span(names).subspan(start, std::min<size_t>(trees::kMaxBatchBlobs, names.size() - start));
    const std::vector<std::string> batch(part.begin(), part.end());
    MUSTER_ASSIGN(const pb::Ticket ticket, GetTicket(request, batch));
    MUSTER_TRY(Store(ticket, batch, read));
  }
  return {};
}

Status AgentBlobs::FetchEarly(const pb::GetTicketRequest& reading, const std::vector<std::string>& names,
                              uint32_t first_slot) {
  pb::PeerRequest request;
  MUSTER_ASSIGN(*request.mutable_ticket(), GetTicket(reading, names));
  for (const std::string& name : names) {
    request.add_slots(first_slot + request.names_size());
    request.add_names(name);
  }
  request.set_is_early(true);
  MUSTER_ASSIGN(net::Stream stream, Connect());
  MUSTER_TRY(stream.WriteMessage(request.SerializeAsString(), net::Patience::For(kAgentPatience)));
  MUSTER_TRY(ReadAgentReply(stream));
  return {};
}

Status AgentFeed::Request(const std::vector<std::string>& names, const std::vector<uint32_t>& slots) {
  pb::PeerRequest request;
  MUSTER_ASSIGN(*request.mutable_ticket(), agent_.GetTicket(reading_, names));
  request.mutable_names()->Assign(names.begin(), names.end());
  request.mutable_slots()->Assign(slots.begin(), slots.end());
  request.set_is_wanted_again(has_siblings_);
  if (!buffers_) buffers_.emplace();
  MUSTER_ASSIGN(stream_, agent_.Connect());
  return stream_.WriteMessage(request.SerializeAsString(), net::Patience::For(kAgentPatience));
}

Result<std::vector<std::string>> AgentFeed::Next() {
  MUSTER_ASSIGN(pb::PeerReply reply, ReadAgentReply(stream_));
  return std::vector<std::string>(std::make_move_iterator(reply.mutable_frames()->begin()),
                                  std::make_move_iterator(reply.mutable_frames()->end()));
}

Result<std::string> AgentFeed::Read(const std::string& name) {
  MUSTER_TRY(Request({name}, {static_cast<uint32_t>(std::hash<std::string>()(name))}));
  MUSTER_ASSIGN(std::vector<std::string> frames, Next());
  return frames.empty() ? "" : std::move(frames[0]);
}

}  // namespace muster::saving
