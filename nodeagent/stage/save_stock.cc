#include "nodeagent/stage/save_stock.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/stage/baseline.h"

namespace muster::stage {
namespace {

std::string StockName(uint64_t digest, uint64_t size) { return Format("{:016x}-{}", digest, size); }

// Empty for an entry that the stock cannot hold.
std::string StockName(const pb::FileEntry& entry) {
  const bool has_content = entry.kind() == pb::FileEntry::FILE && !entry.has_kept() && !entry.blobs().empty();
  return has_content ? StockName(saving::DigestOf(entry), entry.size()) : "";
}

bool MoveIntoPlace(const std::string& from, const std::string& to, const pb::FileEntry& entry) {
  constexpr int64_t kSecond = 1'000'000'000;
  const std::array times = {timespec{0, UTIME_OMIT},
                            timespec{entry.modified_ns() / kSecond, entry.modified_ns() % kSecond}};
  return chmod(from.c_str(), entry.mode() & 0777) == 0 &&
         utimensat(AT_FDCWD, from.c_str(), times.data(), 0) == 0 && MakeDirs(DirName(to), 0777).ok() &&
         rename(from.c_str(), to.c_str()) == 0;
}

}  // namespace

Status SaveStock::TakeOver(saving::Tracker& tracker, const std::string& path) {
  const std::string whole = tracker.PathOf(path);
  struct stat status{};
  struct stat above{};
  if (lstat(whole.c_str(), &status) != 0) return {};
  if (S_ISDIR(status.st_mode)) {
    if (stat(DirName(whole).c_str(), &above) != 0 || above.st_dev != status.st_dev)
      return Error{ErrorCode::kConflict, "the last attempt has mounted something at " + Quoted(path)};
    chmod(whole.c_str(), S_IRWXU);
    for (const std::string& name : NamesIn(whole)) MUSTER_TRY(TakeOver(tracker, Format("{}/{}", path, name)));
    return RemoveTree(whole);
  }
  const pb::TrackedFile* known = tracker.Known(path);
  const auto activity = tracker.activity().find(path);
  const bool is_as_saved = S_ISREG(status.st_mode) && status.st_nlink == 1 && known != nullptr &&
                           known->digest() != 0 && IsUnchanged(*known, saving::StateOf(status)) &&
                           (activity == tracker.activity().end() || !activity->second.unsaved_since);
  if (is_as_saved && MakeDirs(dir_).ok() &&
      rename(whole.c_str(), Resolve(dir_, StockName(known->digest(), known->size())).c_str()) == 0)
    return {};
  return RemoveTree(whole);
}

Status SaveStock::Follow(const std::vector<trees::Entries>& trees) {
  const std::vector<std::string> present = NamesIn(dir_);
  std::set<std::string> unwanted(present.begin(), present.end());
  trees::Entries lacking;
  for (const auto& [path, entry] : trees | std::views::join) {
    const std::string name = StockName(entry);
    unwanted.erase(name);
    if (!name.empty() && !std::ranges::binary_search(present, name)) (lacking[name] = entry).set_path(name);
  }
  for (const std::string& name : unwanted) MUSTER_TRY(RemoveTree(Resolve(dir_, name)));
  return context_.Fetch(lacking, dir_, trees::Purpose::kWorkingCopy, "fetching the newest save");
}

Status SaveStock::Restore(const Result<trees::Entries>& entries, const std::string& dir,
                          const std::string& activity) {
  const std::vector<std::string> present = NamesIn(dir_);
  if (!entries.ok() || present.empty())
    return context_.Fetch(entries, dir, trees::Purpose::kRestore, activity);
  std::set<std::string> unused(present.begin(), present.end());
  trees::Entries lacking;
  std::vector<const pb::FileEntry*> stocked;
  for (const auto& [path, entry] : *entries) {
    if (unused.erase(StockName(entry)) != 0 && trees::CheckPath(path).ok()) {
      stocked.push_back(&entry);
    } else {
      lacking.emplace_hint(lacking.end(), path, entry);
    }
  }
  const std::string job = std::to_string(context_.prepare().id().job());
  const client::DownloadTarget target{.dir = dir, .purpose = trees::Purpose::kRestore, .whole = &*entries};
  MUSTER_TRY(context_.Fetch(lacking, job, target, {}, activity));
  // The directories are written once more, which gives them their times back.
  std::erase_if(lacking, [](const auto& each) { return each.second.kind() != pb::FileEntry::DIRECTORY; });
  for (const pb::FileEntry* entry : stocked) {
    if (!MoveIntoPlace(Resolve(dir_, StockName(*entry)), Resolve(dir, entry->path()), *entry))
      lacking[entry->path()] = *entry;
  }
  return context_.Fetch(lacking, job, target, {}, activity);
}

}  // namespace muster::stage
