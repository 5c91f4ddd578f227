// Serves the leader's connections to a standby, each on a thread of its own: takes logs, blobs and copies of
// the store, and tells how the standby is. It must live until the process ends.
#pragma once

#include <atomic>

#include "common/net/stream.h"
#include "scheduler/replication/file_copies.h"
#include "scheduler/replication/file_walk.h"
#include "scheduler/replication/membership.h"
#include "scheduler/replication/standing.h"
#include "scheduler/store/database.h"

namespace muster::replication {

// Puts a copy of the store that has arrived whole in the place of the store, which must not be open.
Status AdoptStoreCopy(const Config& config);

class Receiver {
 public:
  Receiver(const Config& config, const pb::Membership& membership, net::TlsContext tls, Standing& standing)
      : config_(config), membership_(membership), tls_(std::move(tls)), standing_(standing), files_(config) {}

  // The process starts afresh when a copy of the store has arrived.
  Status Start();
  // For a standby that has taken over. When this returns, no file is being written, and none will be.
  void Stop();

 private:
  void Serve(Fd socket);
  Status Obey(const pb::LeaderRequest& request, std::optional<FileWalk>& walk, pb::StandbyReply& reply);
  void VerifyPage(FileWalk& walk, pb::StandbyReply& reply);
  Status CheckTerm(uint64_t term);
  Status TakeStorePage(const pb::LeaderRequest::StorePage& page, uint64_t term);

  const Config& config_;
  const pb::Membership& membership_;
  const net::TlsContext tls_;
  Standing& standing_;
  FileCopies files_;
  std::atomic<int> connections_ = 0;
  // A write holds one of these three from its check of the term to its end.
  std::mutex logs_mutex_;
  std::mutex files_mutex_;
  std::mutex store_mutex_;
  std::unique_ptr<store::Database> store_copy_;
  uint64_t store_copy_term_ = 0;
};

}  // namespace muster::replication
