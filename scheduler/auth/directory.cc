#include "scheduler/auth/directory.h"

#include <sys/stat.h>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/process.h"

namespace muster::scheduler {
namespace {

constexpr Millis kAnswerLifetime = std::chrono::seconds(5);

Result<HostAccount> LookUpHostAccount(const std::string& key, const std::set<std::string>& groups) {
  const auto account =
      key.starts_with(':') ? FindAccountOfUid(ParseDigits(key.substr(1)).value_or(0)) : FindAccount(key);
  if (!account.ok() && account.error().code == ErrorCode::kDenied) return HostAccount{key};
  if (!account.ok()) return Error{ErrorCode::kUnavailable, account.error().message, account.error().hint};
  HostAccount found{account->name, account->uid, HasExpired(account->name)};
  for (const std::string& group : groups) {
    if (IsInGroup(*account, group.substr(1))) found.groups.push_back(group);
  }
  return found;
}

}  // namespace

const HostAccount* Directory::Find(const std::string& key, Millis asked_at) const {
  const auto answer = answers_.find(key);
  return answer == answers_.end() || answer->second.fetched_at + kAnswerLifetime < asked_at
             ? nullptr
             : &answer->second.account;
}

void Directory::Fetch(const std::string& key, Done done) {
  waiting_[key].push_back(std::move(done));
  if (waiting_[key].size() == 1) StartLookup(key);
}

void Directory::StartLookup(const std::string& key) {
  net::RunOn(
      worker_, loop_, [key, groups = groups_] { return LookUpHostAccount(key, groups); },
      [this, key, version = version_](const Result<HostAccount>& found) {
        if (version != version_) return StartLookup(key);
        if (found.ok()) answers_[key] = answers_[found->name] = {*found, loop_.Now()};
        const auto entry = waiting_.extract(key);
        for (const Done& waiter : entry.mapped()) waiter(found.ok() ? Status() : found.error());
      });
}

void Directory::SetGroups(std::set<std::string> groups) {
  if (std::exchange(groups_, std::move(groups)) != groups_) ForgetAll();
}

void Directory::CheckFiles() {
  std::vector<int64_t> stamps;
  for (const char* path : {"/etc/passwd", "/etc/group", "/etc/shadow"}) {
    struct stat status{};
    stat(path, &status);
    stamps.insert(stamps.end(),
                  {NanosOf(status.st_ctim), static_cast<int64_t>(status.st_ino), status.st_size});
  }
  if (std::exchange(file_stamps_, std::move(stamps)) != file_stamps_) ForgetAll();
}

void Directory::ForgetAll() {
  answers_.clear();
  ++version_;
}

}  // namespace muster::scheduler
