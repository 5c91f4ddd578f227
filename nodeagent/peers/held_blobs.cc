#include "nodeagent/peers/held_blobs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/trees/tree.h"

namespace muster::agent {

HeldBlobs::HeldBlobs(const Config& config)
    : sets_dir_(CopiesDir(config)),
      reserve_bytes_(config.disk_reserve_mib << 20),
      cache_(BlobsDir(config), config.cache_limit_mib << 20) {
  for (const std::string& name : NamesIn(sets_dir_)) {
    const std::optional<uint64_t> set = ParseDigits(name);
    set ? sets_.push_back(*set) : (void)RemoveTree(Resolve(sets_dir_, name));
  }
}

Result<std::string> HeldBlobs::Read(const std::string& owner, const std::string& name) const {
  if (auto frame = cache_.Read(owner, name); frame.ok()) return frame;
  // The cache may have dropped it at the moment at which it was kept.
  for (const uint64_t set : Sets()) {
    if (auto frame = ReadFile(Format("{}/{}/{}/{}", sets_dir_, set, owner, name), 2 * trees::kBlobBytes);
        frame.ok())
      return frame;
  }
  return Error{ErrorCode::kNotFound, "it lacks the blob " + name};
}

Result<std::string> HeldBlobs::ReadChecked(const std::string& owner, const std::string& name) const {
  auto frame = Read(owner, name);
  if (!frame.ok() || trees::Decompress(*frame, name).ok()) return frame;
  cache_.Erase(owner, name);
  return Error{ErrorCode::kNotFound, "it has a damaged copy of the blob " + name};
}

// Above the level at which the DiskWatch begins to evict users' caches.
uint64_t HeldBlobs::SpareBytes() const {
  struct statvfs about{};
  statvfs(DirName(sets_dir_).c_str(), &about);
  const uint64_t margin =
      std::max(4 * reserve_bytes_, std::min(about.f_blocks * about.f_frsize / 16, uint64_t{12} << 30));
  return std::max(about.f_bavail * about.f_frsize, margin) - margin;
}

Status HeldBlobs::Store(const std::string& owner, const std::string& name, std::string_view frame,
                        bool syncs) {
  constexpr uint64_t kEvictedAtOnce = uint64_t{1} << 30;
  if (const auto earlier = cache_.Read(owner, name); earlier.ok() && *earlier == frame) {
    MUSTER_ASSIGN(const Fd file, Open(cache_.PathOf(owner, name), O_RDONLY));
    return !syncs || fdatasync(file.get()) == 0 ? Status() : SystemError("cannot sync the blob " + name);
  }
  if (SpareBytes() < frame.size() && evictable_bytes_ > 0) Trim(kEvictedAtOnce);
  if (SpareBytes() < frame.size()) return Error{ErrorCode::kFailed, "its disk is nearly full"};
  return cache_.Write(owner, name, frame, syncs);
}

Result<std::vector<uint32_t>> HeldBlobs::Keep(const pb::BlobOrder::Keep& order) {
  const std::string path = Format("{}/{}", sets_dir_, order.set());
  const std::string draft = Format("{}.new/{}", path, order.owner());
  std::vector<uint32_t> sizes;
  const auto link_all = [&]() -> Status {
    MUSTER_TRY(MakeDirs(draft));
    for (const std::string& name : order.names()) {
      const std::string kept = Resolve(draft, name);
      struct stat status{};
      if ((link(cache_.PathOf(order.owner(), name).c_str(), kept.c_str()) != 0 && errno != EEXIST) ||
          stat(kept.c_str(), &status) != 0)
        return SystemError("cannot keep the blob " + name);
      sizes.push_back(static_cast<uint32_t>(status.st_size));
    }
    MUSTER_TRY(SyncDir(draft));
    MUSTER_TRY(Release(order.set()));
    return rename(DirName(draft).c_str(), path.c_str()) == 0 ? SyncDir(sets_dir_)
                                                             : SystemError("cannot make " + path);
  };
  if (const Status linked = link_all(); !linked.ok()) {
    (void)RemoveTree(DirName(draft));
    return linked.error();
  }
  const std::scoped_lock lock(mutex_);
  sets_.push_back(order.set());
  return sizes;
}

Status HeldBlobs::Release(uint64_t set) {
  if (const std::scoped_lock lock(mutex_); std::erase(sets_, set) == 0) return {};
  // Half of a set must not pass for all of it after a crash.
  const std::string path = Format("{}/{}", sets_dir_, set);
  if (rename(path.c_str(), (path + ".old").c_str()) != 0) return SystemError("cannot remove " + path);
  evictable_bytes_ += MeasureTree(path + ".old").bytes;
  return RemoveTree(path + ".old");
}

std::vector<uint64_t> HeldBlobs::Sets() const {
  const std::scoped_lock lock(mutex_);
  return sets_;
}

}  // namespace muster::agent
