#include "nodeagent/supervisor/fence.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <set>
#include <thread>

#include "common/base/format.h"
#include "nodeagent/contract/exec_environment.h"

namespace muster::supervisor {
namespace {

constexpr int kReadsPerLease = 4;

std::string FenceName(const std::string& attempt_uid) { return ".muster-fence-" + BaseName(attempt_uid); }

std::vector<std::string> FenceDirs(const pb::SupervisorPlan& plan, const pb::Fence& fence) {
  std::vector<std::string> dirs(fence.dirs().begin(), fence.dirs().end());
  const auto home = plan.login_env().find("HOME");
  if (fence.is_search() && home != plan.login_env().end() &&
      std::ranges::any_of(dirs, [&](const std::string& dir) { return IsWithin(home->second, dir); })) {
    dirs.push_back(home->second);
  }
  return dirs;
}

bool IsWritable(const std::string& dir) {
  return faccessat(AT_FDCWD, dir.c_str(), W_OK | X_OK, AT_EACCESS) == 0;
}

// Where the user may write to none of `dirs`, adds the topmost directories below them to which it may. Every
// node finds the same ones, as all that a job makes there lies deeper.
std::vector<std::string> WithWritableDirs(std::vector<std::string> dirs) {
  namespace fs = std::filesystem;
  constexpr size_t kMostEntries = 1000;
  constexpr size_t kMostAdded = 4;
  if (std::ranges::any_of(dirs, IsWritable)) return dirs;
  const size_t wanted = dirs.size() + kMostAdded;
  std::deque<std::string> waiting(dirs.begin(), dirs.end());
  for (size_t seen = 0; !waiting.empty() && dirs.size() < wanted; waiting.pop_front()) {
    std::error_code code;
    std::set<std::string> below;
    size_t entries = 0;
    for (fs::directory_iterator entry(waiting.front(), code); entry != end(entry) && entries < kMostEntries;
         entry.increment(code), ++entries) {
      if (!entry->is_symlink(code) && entry->is_directory(code)) below.insert(entry->path());
    }
    for (const std::string& dir : below) {
      if (++seen > kMostEntries || dirs.size() == wanted) return dirs;
      IsWritable(dir) ? dirs.push_back(dir) : waiting.push_back(dir);
    }
  }
  return dirs;
}

// In a directory that all may write to, another user's file is no fence. File servers may give root another
// name.
bool IsOwnFile(const struct stat& status) { return status.st_uid == geteuid() || geteuid() == 0; }

// Where the user finds no such path or may not look, the replica can do no harm either.
bool MeansAbsent(int error) { return error == ENOENT || error == ENOTDIR || error == EACCES; }

// Nullopt if the file server fails. An NFS client remembers that a name is absent until it learns that the
// directory has changed, so it is made to ask the server for the directory's attributes first.
std::optional<bool> HasFenceFile(const std::string& dir, const std::string& name) {
  for (std::string above = dir; true; above = DirName(above)) {
    struct statx fresh{};
    if (statx(AT_FDCWD, above.c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &fresh) == 0) break;
    if (!MeansAbsent(errno) || above == DirName(above)) return std::nullopt;
  }
  if (struct stat status{}; lstat(Resolve(dir, name).c_str(), &status) == 0) return IsOwnFile(status);
  return MeansAbsent(errno) ? std::optional(false) : std::nullopt;
}

Status CreateFenceFile(const std::string& path) {
  MUSTER_ASSIGN(const Fd file, Open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600));
  if (struct stat status{}; fstat(file.get(), &status) == 0 && IsOwnFile(status)) return {};
  return Error{ErrorCode::kDenied, path + " belongs to another user"};
}

}  // namespace

Fence::Fence(const pb::SupervisorPlan& plan, const JobUser& job_user) : job_user_(&job_user) {
  if (plan.prepare().fence().dirs().empty()) return;
  shared_ = std::make_shared<Shared>();
  shared_->dirs = FenceDirs(plan, plan.prepare().fence());
  shared_->is_search = plan.prepare().fence().is_search();
  shared_->name = FenceName(plan.prepare().id().attempt_uid());
  shared_->lease = Millis(plan.prepare().fence().lease_ms());
  renewed_at_ = Clock::now();
  next_check_ = renewed_at_ + shared_->lease / kReadsPerLease;
}

void Fence::Resign() {
  next_check_ = Clock::time_point::max();
  if (is_active()) shared_->has_resigned = true;
}

void Fence::Renew(Clock::time_point from) { renewed_at_ = std::max(renewed_at_, from); }

Fence::Standing Fence::Check() {
  if (!is_active()) return Standing::kLeased;
  if (shared_->is_fenced) return Standing::kFenced;
  const Clock::time_point from = std::max(renewed_at_, shared_->read_at.load());
  const Clock::time_point now = Clock::now();
  const Millis interval = shared_->lease / kReadsPerLease;
  if (!is_reading_ && now >= next_check_) StartReading();
  if (now >= next_check_) next_check_ = now + interval;
  next_check_ = std::min(next_check_, from + shared_->lease);
  if (now >= from + shared_->lease) return Standing::kLapsed;
  return now >= from + shared_->lease / 2 ? Standing::kLeaseEnding : Standing::kLeased;
}

void Fence::StartReading() {
  const auto thread = FileThread::Start();
  is_reading_ = thread.ok();
  if (!is_reading_) return;
  const auto read = [shared = shared_](const std::vector<std::string>& dirs) {
    const Clock::time_point start = Clock::now();
    bool is_complete = true;
    for (const std::string& dir : dirs) {
      const std::optional<bool> found = HasFenceFile(dir, shared->name);
      is_complete &= found == false;
      if (found == true) shared->is_fenced = true;
    }
    if (is_complete) shared->read_at = start;
    return Status();
  };
  thread->Post([shared = shared_, job_user = job_user_, read] {
    std::vector<std::string> dirs = shared->dirs;
    (void)job_user->AsUser([&] {
      if (shared->is_search) dirs = WithWritableDirs(dirs);
      return Status();
    });
    while (!shared->is_fenced && !shared->has_resigned) {
      (void)job_user->AsUser([&] { return read(dirs); });
      std::this_thread::sleep_for(shared->lease / kReadsPerLease);
    }
  });
}

Status FenceEarlierAttempts(const pb::SupervisorPlan& plan, const pb::Fence& fence) {
  // A job's own directory may not have been made yet, or may have been removed with the job.
  if (!fence.is_search() && !fence.dirs().empty() && !IsDirectory(fence.dirs(0)))
    MUSTER_TRY(MakeFilesDir(fence.dirs(0)));
  // In every directory that allows it, since the earlier attempt's node may lack some of them.
  Status outcome = Invalid("it has no directory for a fence file");
  const std::vector<std::string> dirs = FenceDirs(plan, fence);
  for (const std::string& dir : fence.is_search() ? WithWritableDirs(dirs) : dirs) {
    Status created;
    for (const std::string& uid : fence.earlier_attempts()) {
      if (created.ok()) created = CreateFenceFile(Resolve(dir, FenceName(uid)));
    }
    if (!outcome.ok()) outcome = created;
  }
  return outcome;
}

// The half is for clocks that run at different rates, and for the time that freezing takes.
Millis FenceWait(const pb::Fence& fence) { return Millis(fence.lease_ms()) * 3 / 2; }

}  // namespace muster::supervisor
