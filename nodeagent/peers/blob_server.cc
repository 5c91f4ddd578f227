#include "nodeagent/peers/blob_server.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "common/base/parallel.h"
#include "common/os/process.h"
#include "common/os/unix_socket.h"
#include "filetree/saves/tickets.h"
#include "filetree/trees/tree.h"

namespace muster::agent {
namespace {

constexpr Millis kTimeToShowTicket = std::chrono::seconds(10);
constexpr Millis kTimeForMessage = std::chrono::minutes(2);
constexpr Millis kTimeToStoreOnPeer = std::chrono::seconds(15);

// The user or the host at the other end.
std::string SourceOf(int socket, bool is_local) {
  ucred user{};
  sockaddr_storage host{};
  socklen_t size = is_local ? sizeof(user) : sizeof(host);
  if (is_local)
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &user, &size) == 0 ? std::to_string(user.uid) : "";
  std::array<char, NI_MAXHOST> text{};
  auto* address = reinterpret_cast<sockaddr*>(&host);
  if (getpeername(socket, address, &size) == 0)
    getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

Status SendFrames(net::Stream& stream, BlobFetcher::Frames frames) {
  pb::PeerReply reply;
  for (std::string& frame : frames) reply.add_frames(std::move(frame));
  return stream.WriteMessage(reply.SerializeAsString(), net::Patience::For(kTimeForMessage));
}

}  // namespace

Status BlobServer::Listen(const std::string& address) {
  constexpr int kChoices = 64;
  if (address == address_) return {};
  listeners_.clear();
  reservation_.Close();
  port_ = 0;
  unlink(BlobSocket(config_).c_str());
  if (net::IsLoopback(address)) return {};
  // Firewalls let the jobs' ports through. A small range has none to spare.
  net::HostPort place{address, 0};
  if (const uint16_t above = config_.ports.probe(); above != 0) {
    MUSTER_ASSIGN(
        Port port,
        Ports({static_cast<uint16_t>(above - kChoices), static_cast<uint16_t>(above - 1)}, 0).Reserve());
    place.port = port.number;
    reservation_ = std::move(port.reservation);
  }
  MUSTER_ASSIGN(Fd for_peers, net::ListenTcp(place));
  MUSTER_ASSIGN(Fd for_stagers, ListenUnix(BlobSocket(config_), SOCK_STREAM, 0666));
  fcntl(for_stagers.get(), F_SETFL, O_NONBLOCK);
  Watch(std::move(for_peers), false);
  Watch(std::move(for_stagers), true);
  address_ = address;
  port_ = place.port;
  return {};
}

void BlobServer::Watch(Fd socket, bool is_local) {
  const int fd = socket.get();
  listeners_.push_back({std::move(socket), std::make_unique<net::FdWatch>(
                                               loop_, fd, [this, fd, is_local] { Accept(fd, is_local); })});
}

void BlobServer::Accept(int listening, bool is_local) {
  const auto socket =
      std::make_shared<Fd>(accept4(listening, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket->valid()) return;
  const std::string source = SourceOf(socket->get(), is_local);
  const auto serve = [this, socket, source, is_local] {
    (void)Serve(std::move(*socket), is_local);
    Count(source, -1);
  };
  if (!Count(source, 1) || !RunDetached(serve)) Count(source, -1);
}

bool BlobServer::Count(const std::string& source, int change) {
  // Twice what a node has under way for one tree.
  constexpr int kMostOfOneSource = 128;
  constexpr int kMost = 512;
  const std::scoped_lock lock(mutex_);
  const int own = connections_[source] += change;
  if (own == 0) connections_.erase(source);
  int all = 0;
  for (const auto& [each, count] : connections_) all += count;
  return own <= kMostOfOneSource && all <= kMost;
}

Status BlobServer::Serve(Fd socket, bool is_local) {
  const ReusedBuffers buffers;
  net::Patience patience = net::Patience::For(kTimeToShowTicket);
  if (!is_local) net::YieldToOtherTraffic(socket.get());
  MUSTER_ASSIGN(net::Stream stream,
                is_local
                    ? net::Stream(std::move(socket))
                    : net::Stream::AcceptTls(std::move(socket), links_.trust()->between_nodes, patience));
  const std::string bearer =
      is_local ? links_.trust()->key_sha256 : stream.peer().value_or(net::PeerCertificate()).key_fingerprint;
  std::shared_ptr<const Pass> pass;
  const auto take = [&](const std::string& bytes) -> Status {
    pb::PeerRequest request;
    if (!request.ParseFromString(bytes) || request.names_size() > trees::kMaxBatchBlobs)
      return Invalid("the request is malformed");
    if (request.has_ticket() || pass == nullptr) {
      MUSTER_ASSIGN(Pass checked, links_.Check(request.ticket(), bearer));
      pass = std::make_shared<Pass>(std::move(checked));
    }
    MUSTER_TRY(saves::CheckNames(pass->grant, request.names()));
    request.clear_ticket();
    return Answer(stream, pass, request, is_local);
  };
  for (;; patience = net::Patience::For(kTimeForMessage)) {
    MUSTER_ASSIGN(const std::string bytes, stream.ReadMessage(patience));
    const Status answered = take(bytes);
    if (answered.ok()) continue;
    pb::PeerReply refusal;
    refusal.set_error(answered.error().message);
    refusal.set_is_mismatch(answered.error().code == ErrorCode::kConflict);
    return stream.WriteMessage(refusal.SerializeAsString(), net::Patience::For(kTimeForMessage));
  }
}

Status BlobServer::Answer(net::Stream& stream, const std::shared_ptr<const Pass>& pass,
                          const pb::PeerRequest& request, bool is_local) {
  if (pass->grant.writes() != (request.frames_size() == request.names_size()) ||
      (!pass->grant.writes() && !request.frames().empty()))
    return Error{ErrorCode::kDenied, "the ticket is for another purpose"};
  if (pass->grant.writes()) {
    MUSTER_TRY(Store(*pass, request, is_local));
    return SendFrames(stream, {});
  }
  if (is_local && request.is_early()) {
    fetcher_.FetchEarly(pass, request);
    return SendFrames(stream, {});
  }
  if (is_local)
    return fetcher_.Fetch(pass, request, [&](const BlobFetcher::Piece&, BlobFetcher::Frames frames) {
      return SendFrames(stream, std::move(frames));
    });
  MUSTER_ASSIGN(BlobFetcher::Frames frames, ReadForPeer(*pass, request));
  return SendFrames(stream, std::move(frames));
}

Status BlobServer::Store(const Pass& pass, const pb::PeerRequest& request, bool is_local) {
  const auto& holders = pass.grant.holders();
  if (!is_local && (holders.empty() || !links_.IsSelf(holders[0])))
    return Error{ErrorCode::kDenied, "the ticket is for another node"};
  // The last node on the way checks the blobs for both.
  const bool passes_on = is_local && !holders.empty();
  if (passes_on) {
    const auto reply = links_.Ask(holders[0], pass.ticket, request, net::Patience::For(kTimeToStoreOnPeer));
    if (!reply.ok() || !reply->error().empty())
      return Error{reply.ok() && reply->is_mismatch() ? ErrorCode::kConflict : ErrorCode::kFailed,
                   reply.ok() ? reply->error() : reply.error().message}
          .At(holders[0].node());
  }
  for (int at = 0; at < request.names_size(); ++at) {
    if (!passes_on && !trees::Decompress(request.frames(at), request.names(at)).ok())
      return Error{ErrorCode::kConflict, "a blob is not what its name says"};
    MUSTER_TRY(held_.Store(pass.grant.owner(), request.names(at), request.frames(at), !is_local));
  }
  return {};
}

Result<BlobFetcher::Frames> BlobServer::ReadForPeer(const Pass& pass, const pb::PeerRequest& request) {
  if (request.reads_through() && request.slots_size() == 1 &&
      saves::IsBearer(pass.grant, links_.trust()->key_sha256))
    return fetcher_.FetchForPeer(pass, {request.slots(0), {request.names().begin(), request.names().end()}});
  BlobFetcher::Frames frames;
  size_t bytes = 0;
  for (const std::string& name : request.names()) {
    MUSTER_ASSIGN(frames.emplace_back(), held_.Read(pass.grant.owner(), name));
    bytes += frames.back().size();
    if (bytes > net::Stream::kMaxMessageBytes) return Invalid("it asks for too much at once");
  }
  return frames;
}

}  // namespace muster::agent
