#include "nodeagent/launch/caches.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "nodeagent/contract/cache_entry.h"

namespace muster::agent {
namespace {

struct Item {
  // The cache's entry, and in that of jobs' data, the name within it.
  std::string entry;
  std::string name;
  uint64_t bytes = 0;
  time_t used = 0;
};

Item Measure(const std::string& cache, std::string entry, std::string name) {
  namespace fs = std::filesystem;
  Item item{std::move(entry), std::move(name)};
  const fs::path root = Resolve(cache, item.entry + "/" + item.name);
  const auto count = [&](const fs::path& path) {
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) return false;
    item.bytes += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
    item.used = std::max({item.used, status.st_mtime, S_ISREG(status.st_mode) ? status.st_atime : 0});
    return S_ISDIR(status.st_mode);
  };
  if (!count(root)) return item;
  std::error_code code;
  for (fs::recursive_directory_iterator at(root, fs::directory_options::skip_permission_denied, code);
       at != fs::end(at); at.increment(code)) {
    count(at->path());
  }
  return item;
}

std::vector<Item> ListItems(const std::string& cache) {
  std::vector<Item> items;
  const auto entries = ListDir(cache);
  for (const std::string& entry : entries.ok() ? *entries : std::vector<std::string>()) {
    if (entry != supervisor::kDataEntry) {
      items.push_back(Measure(cache, entry, ""));
      continue;
    }
    if (!Open(Resolve(cache, entry), O_PATH | O_DIRECTORY | O_NOFOLLOW).ok()) continue;
    const auto names = ListDir(Resolve(cache, entry));
    for (const std::string& name : names.ok() ? *names : std::vector<std::string>()) {
      items.push_back(Measure(cache, entry, name));
    }
  }
  return items;
}

// Out of the user's reach, from where it can be deleted in peace.
bool MoveAway(const std::string& cache, const Item& item, const std::string& to) {
  const std::string entry = Resolve(cache, item.entry);
  const auto dir = Open(entry, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (dir.ok() && flock(dir->get(), LOCK_EX | LOCK_NB) != 0) return false;
  if (item.name.empty()) return rename(entry.c_str(), to.c_str()) == 0;
  return dir.ok() && renameat(dir->get(), item.name.c_str(), AT_FDCWD, to.c_str()) == 0;
}

}  // namespace

Status RemoveUserTree(const std::string& path) {
  constexpr Millis kPatience = std::chrono::minutes(10);
  Status removed = RemoveTree(path);
  if (removed.ok() || geteuid() == 0) return removed;
  const auto unshare = FindProgram("unshare", kDefaultPath, "/");
  if (!unshare.ok()) return removed;
  MUSTER_ASSIGN(const pid_t pid,
                SpawnDetached({*unshare, "--map-auto", "--map-root-user", "rm", "-rf", "--", path},
                              {-1, -1, -1}, false));
  if (const auto process = ProcessHandle::Open(pid); process.ok()) (void)process->AwaitExit(kPatience);
  return RemoveTree(path);
}

Status TrimCaches(const std::string& cache_dir, uint64_t limit_bytes) {
  // No user's name starts with a dot. Other agents of this host may be at work in there too.
  const std::string trash = cache_dir + "/.trash";
  MUSTER_TRY(MakeDirs(trash));
  MUSTER_ASSIGN(const Fd lock, Open(trash, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX) != 0) return SystemError("cannot lock " + trash);
  MUSTER_ASSIGN(const std::vector<std::string> users, ListDir(cache_dir));
  for (const std::string& user : users) {
    const std::string cache = Resolve(cache_dir, user);
    std::vector<Item> items = user.starts_with('.') ? std::vector<Item>() : ListItems(cache);
    std::ranges::stable_sort(items, {}, &Item::used);
    uint64_t bytes = 0;
    for (const Item& item : items) bytes += item.bytes;
    for (auto item = items.begin(); item != items.end() && bytes > limit_bytes; ++item) {
      if (!MoveAway(cache, *item, Resolve(trash, Hex(RandomBytes(8))))) continue;
      bytes -= item->bytes;
      log::Info("{} is over cache_limit: dropped {}", Printable(cache),
                Printable(item->entry + "/" + item->name));
    }
  }
  MUSTER_ASSIGN(const std::vector<std::string> doomed, ListDir(trash));
  Status status;
  for (const std::string& name : doomed) {
    if (Status removed = RemoveUserTree(Resolve(trash, name)); !removed.ok()) status = std::move(removed);
  }
  return status;
}

}  // namespace muster::agent
