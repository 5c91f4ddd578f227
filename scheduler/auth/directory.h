// The Unix accounts of the scheduler's host. Lookups can ask a directory service, so they run on a thread of
// their own, and their answers are kept for a few seconds, or until /etc/passwd or /etc/group changes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/net/executor.h"

namespace muster::scheduler {

struct HostAccount {
  std::string name;
  // Absent if the host has no such account.
  std::optional<uint32_t> uid = {};
  bool has_expired = false;
  // Those of Directory::groups() that it is in.
  std::vector<std::string> groups = {};
};

class Directory {
 public:
  using Done = std::function<void(const Status&)>;

  explicit Directory(net::Executor& loop) : loop_(loop) {}

  // A key is a user's name, or this.
  static std::string KeyOfUid(uint32_t uid) { return ":" + std::to_string(uid); }

  // Null unless there is an answer that was still fresh at the time `asked_at`.
  [[nodiscard]] const HostAccount* Find(const std::string& key, Millis asked_at) const;
  void Fetch(const std::string& key, Done done);

  // The groups to look for, each as "@NAME".
  [[nodiscard]] const std::set<std::string>& groups() const { return groups_; }
  void SetGroups(std::set<std::string> groups);
  // Forgets all answers if the host's files of accounts have changed.
  void CheckFiles();
  // Raised whenever all answers are forgotten.
  [[nodiscard]] uint64_t version() const { return version_; }

 private:
  struct Answer {
    HostAccount account;
    Millis fetched_at;
  };

  void StartLookup(const std::string& key);
  void ForgetAll();

  net::Executor& loop_;
  std::set<std::string> groups_;
  std::map<std::string, Answer> answers_;
  std::map<std::string, std::vector<Done>> waiting_;
  std::vector<int64_t> file_stamps_;
  uint64_t version_ = 0;
  net::Worker worker_{loop_};
};

}  // namespace muster::scheduler
