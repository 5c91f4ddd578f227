// The leader's standbys, and which of them are in sync. A standby is in sync if it has every log and blob
// that the leader has acknowledged, and only such a one may lead next. So before the leader acknowledges a
// file that a standby has not got, it takes that standby off the list in etcd. The standby then catches up in
// the background, and gets back on the list.
//
// Thread-safe. It must live until the process ends.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <set>

#include "scheduler/replication/shared_log.h"
#include "scheduler/replication/standby_links.h"

namespace muster::replication {

// Ends this scheduler's term: the process starts afresh, as a standby.
[[noreturn]] void StepDown(const Error& why);

class StandbySet final : public Mirror {
 public:
  struct Report {
    std::string name;
    // Absent unless it answered the last call.
    std::optional<pb::StandbyState> state;
    // Its clock less this host's.
    Millis clock_error{};
    bool is_in_sync = false;
    // Why it last failed, until it is in sync again.
    std::string failure;
  };

  // `newest_index` gives the index of a commit that the store has, and is called on any thread.
  StandbySet(const Config& config, const pb::Membership& membership, const net::TlsContext& tls,
             SharedLog& log, const store::Store& store, std::function<uint64_t()> newest_index);

  Status Change(const std::vector<std::string>& paths, const std::function<Status()>& change) override;
  void AwaitChanges() override;
  void CopyLogs(const std::vector<LogTail>& tails) override;

  [[nodiscard]] std::vector<Report> Reports() const;
  // The index up to which no standby that is following needs the log, or UINT64_MAX. Those that need it from
  // before `least` are left to start from a copy of the store.
  uint64_t TrimLimit(uint64_t least);

 private:
  struct Standby {
    Standby(pb::Member of, StandbyLink logs, StandbyLink files)
        : member(std::move(of)),
          for_logs(std::move(logs)),
          for_files(std::move(files)),
          report{member.name()} {}

    pb::Member member;
    // It is sent each change. True while it is in sync or catching up.
    std::atomic<bool> receives = false;
    // Rises with each failure.
    std::atomic<uint64_t> failures = 0;
    // Each of these is used under its mutex in the set.
    StandbyLink for_logs;
    StandbyLink for_files;
    // These are guarded by `mutex_`. The last two are for TrimLimit.
    Report report;
    uint64_t follows_from = 0;
    Millis follows_until{};
  };
  using Some = std::vector<Standby*>;

  [[nodiscard]] Some Receiving();
  // For a request that may take long. It ends early if the standby fails otherwise.
  static net::Patience PatienceWith(const Standby& standby);
  // These two drop each standby that fails.
  void SendFiles(Some standbys, const std::vector<std::string>& paths);
  void SendLogs(const Some& standbys, const std::vector<LogTail>& tails);
  void Drop(Standby& standby, const Error& why);

  // Each standby has a thread for each of these two.
  void Watch(Standby& standby, StandbyLink link);
  void KeepInSync(Standby& standby, StandbyLink link);
  Status CatchUp(Standby& standby, StandbyLink& link);
  Status SendDifferences(Standby& standby, StandbyLink& link, bool is_in_sync);
  [[nodiscard]] bool IsRemovedOrExpired(const std::string& log_path) const;

  const std::string state_dir_;
  const Millis comparison_interval_;
  SharedLog& log_;
  const store::Store& store_;
  const std::function<uint64_t()> newest_index_;
  std::list<Standby> standbys_;
  std::mutex logs_mutex_;
  std::mutex files_mutex_;
  // Held while the list in etcd changes.
  std::mutex list_mutex_;
  mutable std::mutex mutex_;
  std::condition_variable change_ended_;
  // The numbers of the changes that are under way.
  std::set<uint64_t> changes_;
  uint64_t last_change_ = 0;
};

}  // namespace muster::replication
