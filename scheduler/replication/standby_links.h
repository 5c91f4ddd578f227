// The leader's requests to its standbys. The calls block.
#pragma once

#include <deque>

#include "common/net/stream.h"
#include "proto/replication.pb.h"
#include "scheduler/mirror/mirror.h"
#include "scheduler/replication/membership.h"
#include "scheduler/store/store.h"

namespace muster::replication {

// A request ends with the first file or record that takes it past this size.
inline constexpr size_t kRequestBytes = size_t{4} << 20;

// One connection, which is made when it is needed. Use it from one thread at a time.
class StandbyLink {
 public:
  StandbyLink(pb::Member standby, net::TlsContext tls, uint64_t term)
      : standby_(std::move(standby)), tls_(std::move(tls)), term_(term) {}

  // Each Send that succeeds is followed by one Receive, which also fails if the standby refuses.
  Status Send(pb::LeaderRequest& request, const net::Patience& patience);
  Result<pb::StandbyReply> Receive(const net::Patience& patience);
  Result<pb::StandbyReply> Call(pb::LeaderRequest request, const net::Patience& patience);

 private:
  pb::Member standby_;
  net::TlsContext tls_;
  uint64_t term_;
  std::optional<net::Stream> stream_;
  Millis used_at_{};
};

// Sends the store as it is at the call. `patience` gives the limit for each page.
Status SendStore(const store::Store& store, StandbyLink& link,
                 const std::function<net::Patience()>& patience);

// Calls `differs` for each file that the leader and the standby do not have alike. One of the two may be
// null.
using Difference = std::function<Status(const pb::MirroredFile* own, const pb::MirroredFile* theirs)>;
Status CompareFiles(const std::string& state_dir, StandbyLink& link,
                    const std::function<net::Patience()>& patience, const Difference& differs);

// What one standby has yet to get of some logs.
class LogBacklog {
 public:
  explicit LogBacklog(const std::vector<Mirror::LogTail>& tails) : tails_(tails.begin(), tails.end()) {}

  [[nodiscard]] bool empty() const { return tails_.empty(); }
  // The next few MiB, which may be nothing. Its reply goes to OnReply.
  pb::LeaderRequest NextRequest();
  void OnReply(const pb::StandbyReply& reply);

 private:
  struct Sent {
    std::string path;
    uint64_t end;
    bool has_more;
  };

  std::deque<Mirror::LogTail> tails_;
  std::vector<Sent> sent_;
};

}  // namespace muster::replication
