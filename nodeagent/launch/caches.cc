#include "nodeagent/launch/caches.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include <functional>
#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "nodeagent/contract/cache_entry.h"
#include "nodeagent/contract/replica_dir.h"

namespace muster::agent {
namespace {

struct Item {
  // The cache's entry, and in that of jobs' data, the name within it.
  std::string entry;
  std::string name;
  uint64_t bytes = 0;
  int64_t used_ns = 0;
};

Item Measure(const std::string& cache, std::string entry, std::string name) {
  const TreeUsage usage = MeasureTree(Resolve(cache, name.empty() ? entry : entry + "/" + name));
  return {std::move(entry), std::move(name), usage.bytes, usage.used_ns};
}

std::vector<Item> ListItems(const std::string& cache) {
  std::vector<Item> items;
  for (const std::string& entry : NamesIn(cache)) {
    if (entry != supervisor::kDataEntry) {
      items.push_back(Measure(cache, entry, ""));
      continue;
    }
    if (!Open(Resolve(cache, entry), O_PATH | O_DIRECTORY | O_NOFOLLOW).ok()) continue;
    for (const std::string& name : NamesIn(Resolve(cache, entry))) {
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

// One user's cache.
struct Cache {
  // Moves the least recently used item to the trash, unless it is in use. Returns the bytes that this frees.
  uint64_t DropOldest(const char* why) {
    const Item item = std::move(items.back());
    items.pop_back();
    if (!MoveAway(path, item, Resolve(DirName(path) + "/.trash", Hex(RandomBytes(8))))) return 0;
    log::Info("{} {}: dropped {}", Printable(path), why, Printable(item.entry + "/" + item.name));
    bytes -= item.bytes;
    return item.bytes;
  }

  std::string path;
  // The most recently used first.
  std::vector<Item> items;
  uint64_t bytes = 0;
};

// Measures all users' caches, calls `shrink`, and empties the trash.
Status WithCaches(const std::string& cache_dir, const std::function<void(std::vector<Cache>&)>& shrink) {
  // No user's name starts with a dot. Other agents of this host may be at work in there too.
  const std::string trash = cache_dir + "/.trash";
  MUSTER_TRY(MakeDirs(trash));
  MUSTER_ASSIGN(const Fd lock, Open(trash, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX) != 0) return SystemError("cannot lock " + trash);
  std::vector<Cache> caches;
  for (const std::string& user : NamesIn(cache_dir)) {
    if (user.starts_with('.')) continue;
    Cache& cache = caches.emplace_back(Cache{Resolve(cache_dir, user), ListItems(Resolve(cache_dir, user))});
    std::ranges::stable_sort(cache.items, {}, &Item::used_ns);
    std::ranges::reverse(cache.items);
    for (const Item& item : cache.items) cache.bytes += item.bytes;
  }
  shrink(caches);
  Status status;
  for (const std::string& name : NamesIn(trash)) {
    if (Status removed = supervisor::RemoveUserTree(Resolve(trash, name)); !removed.ok())
      status = std::move(removed);
  }
  return status;
}

}  // namespace

Status TrimCaches(const std::string& cache_dir, uint64_t limit_bytes) {
  return WithCaches(cache_dir, [&](std::vector<Cache>& caches) {
    for (Cache& cache : caches) {
      while (cache.bytes > limit_bytes && !cache.items.empty()) cache.DropOldest("is over cache_limit");
    }
  });
}

Result<std::map<std::string, uint64_t>> EvictFromCaches(const std::string& cache_dir, uint64_t wanted_bytes) {
  std::map<std::string, uint64_t> evicted;
  MUSTER_TRY(WithCaches(cache_dir, [&](std::vector<Cache>& caches) {
    for (uint64_t freed = 0; freed < wanted_bytes;) {
      std::erase_if(caches, [](const Cache& cache) { return cache.items.empty(); });
      if (caches.empty()) return;
      Cache& largest = *std::ranges::max_element(caches, {}, &Cache::bytes);
      const uint64_t bytes = largest.DropOldest("is the largest cache on a disk that is nearly full");
      if (bytes > 0) evicted[BaseName(largest.path)] += bytes;
      freed += bytes;
    }
  }));
  return evicted;
}

}  // namespace muster::agent
