// Calls the members of etcd through their JSON gateway. Thread-safe; the calls block.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "common/net/http_client.h"
#include "scheduler/replication/etcd.h"
#include "scheduler/replication/membership.h"

namespace muster::replication {

class EtcdClient final : public Etcd {
 public:
  EtcdClient(const pb::Membership& membership, net::TlsContext tls);

  Result<pb::EtcdAnswer> Run(const Transaction& transaction, Millis patience) override;
  Status Compact(int64_t revision) override;
  // Fails unless that member answers, as one of a majority.
  Status CheckHealth(const pb::Member& member);
  // This member's, which also serves for calls to standbys.
  [[nodiscard]] const net::TlsContext& tls() const { return tls_; }

 private:
  Result<pb::EtcdAnswer> Call(const net::HostPort& server, const std::string& method, const std::string& json,
                              Millis timeout);
  Result<pb::EtcdAnswer> CallAny(const std::string& method, const std::string& json, Millis patience);
  // Gives a full etcd the room back that its history takes, and lets it take writes again.
  Status Reclaim();

  const net::TlsContext tls_;
  // This host's comes first.
  std::vector<net::HostPort> servers_;
  std::mutex mutex_;
  // By server.
  std::multimap<std::string, net::HttpClient> idle_;
  std::atomic<size_t> last_to_answer_ = 0;
  std::mutex reclaiming_;
  std::optional<Millis> reclaimed_at_;
};

}  // namespace muster::replication
