// What a scheduler with standbys does while it leads: it commits through etcd, beats, trims the log and keeps
// its standbys in sync. When any of that shows that its term may have ended, it steps down.
// Use it on the event loop's thread. It must live until the process ends.
#pragma once

#include "common/net/event_loop.h"
#include "proto/api.pb.h"
#include "scheduler/replication/copy_check.h"
#include "scheduler/replication/etcd_client.h"
#include "scheduler/replication/standby_set.h"

namespace muster::replication {

class Leader {
 public:
  // `log` has just taken over.
  Leader(net::EventLoop& loop, const Config& config, const pb::Membership& membership, EtcdClient& etcd,
         SharedLog& log, const store::Store& store);

  // As store::CommitLog::Replicate. It blocks, and does not return if it fails.
  Status Commit(const pb::Commit& commit);

  // A leader that was paused may have been replaced without knowing. So take a ticket when a request arrives,
  // and answer within WhenConfirmed, which waits until etcd has shown that the term lasted beyond the ticket.
  uint64_t TakeTicket() { return ++last_ticket_; }
  void WhenConfirmed(uint64_t ticket, net::Task task);
  // Whether etcd has shown that so lately that no standby would have taken over since.
  [[nodiscard]] bool IsLatelyConfirmed() const;

  // The standby that is to lead next: `wanted`, or the best if that is empty.
  [[nodiscard]] Result<std::string> ChooseSuccessor(const std::string& wanted) const;
  // These two end the term. Afterwards the process must exit or start afresh.
  Status HandOver(const std::string& successor);
  Status GoOnAlone();

  [[nodiscard]] std::vector<pb::MemberStatus> Members() const;
  // With the standbys that are in sync now.
  [[nodiscard]] CopyCheck NewCopyCheck() const;
  [[nodiscard]] const pb::Membership& membership() const { return membership_; }
  [[nodiscard]] uint64_t term() const { return log_.term(); }
  Mirror& mirror() { return standbys_; }

 private:
  // Runs a call that holds only within the term.
  void InTerm(const std::function<Status()>& call);
  void AnswerConfirmed();
  void NoteLoopIsAlive();
  // Each of these three has a thread of its own.
  void Beat();
  void TrimLog();
  void WatchEtcd(const pb::Member& member);

  net::EventLoop& loop_;
  const Config& config_;
  const pb::Membership& membership_;
  EtcdClient& etcd_;
  SharedLog& log_;
  const store::Store& store_;
  // The index of the newest commit in etcd, and the bytes of all commits of this term.
  std::atomic<uint64_t> head_;
  std::atomic<uint64_t> appended_bytes_ = 0;
  std::atomic<uint64_t> last_ticket_ = 0;
  std::atomic<Millis> loop_alive_at_;
  // The term is being ended on purpose.
  std::atomic<bool> is_leaving_ = false;
  // By ticket.
  std::multimap<uint64_t, net::Task> unconfirmed_;
  bool is_confirming_ = false;
  mutable std::mutex mutex_;
  uint64_t confirmed_ticket_ = 0;
  Millis confirmed_at_;
  // By member. Absent until it has been asked.
  std::map<std::string, Status> etcd_health_;
  net::Timer alive_timer_;
  net::Worker confirmer_;
  StandbySet standbys_;
};

}  // namespace muster::replication
