// Answers the requests of proto/peers.proto: those of other nodes, and those of this node's stagers. Each
// connection has a thread. Call Listen on the event loop's thread. A BlobServer must live until the process
// ends.
#pragma once

#include "common/net/event_loop.h"
#include "nodeagent/peers/blob_fetcher.h"

namespace muster::agent {

class BlobServer {
 public:
  BlobServer(net::EventLoop& loop, const Config& config, HeldBlobs& held, PeerLinks& links,
             BlobFetcher& fetcher)
      : loop_(loop), config_(config), held_(held), links_(links), fetcher_(fetcher) {}

  // Serves at the node's `address`, or nowhere if no other host can reach that.
  Status Listen(const std::string& address);
  // 0 unless it listens.
  [[nodiscard]] uint16_t port() const { return port_; }

 private:
  struct Listener {
    Fd socket;
    std::unique_ptr<net::FdWatch> watch;
  };

  void Watch(Fd socket, bool is_local);
  void Accept(int listening, bool is_local);
  // Counts a connection that begins or ends. Returns false if its source has too many.
  bool Count(const std::string& source, int change);
  Status Serve(Fd socket, bool is_local);
  Status Answer(net::Stream& stream, const std::shared_ptr<const Pass>& pass, const pb::PeerRequest& request,
                bool is_local);
  Status Store(const Pass& pass, const pb::PeerRequest& request, bool is_local);
  Result<BlobFetcher::Frames> ReadForPeer(const Pass& pass, const pb::PeerRequest& request);

  net::EventLoop& loop_;
  const Config& config_;
  HeldBlobs& held_;
  PeerLinks& links_;
  BlobFetcher& fetcher_;
  std::string address_;
  std::atomic<uint16_t> port_ = 0;
  Fd reservation_;
  std::list<Listener> listeners_;
  std::mutex mutex_;
  std::map<std::string, int> connections_;
};

}  // namespace muster::agent
