#include "filetree/trees/blob_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/os/files.h"
#include "filetree/trees/tree.h"

namespace muster::trees {

std::string BlobCache::PathOf(const std::string& owner, const std::string& name) const {
  return Format("{}/{}/{}", dir_, owner, name);
}

Result<std::string> BlobCache::Read(const std::string& owner, const std::string& name) const {
  MUSTER_ASSIGN(const Fd file, Open(PathOf(owner, name), O_RDONLY));
  MUSTER_ASSIGN(const uint64_t size, FileSize(file.get()));
  futimens(file.get(), nullptr);
  return ReadAt(file.get(), 0, std::min(size, 2 * kBlobBytes));
}

Status BlobCache::Write(const std::string& owner, const std::string& name, std::string_view frame,
                        bool syncs) {
  constexpr uint64_t kBlockBytes = 4096;
  const std::string path = PathOf(owner, name);
  const std::string draft = Format("{}.{}", path, gettid());
  const auto write = [&]() -> Status {
    MUSTER_TRY(MakeDirs(DirName(path)));
    MUSTER_ASSIGN(const Fd file, Open(draft, O_WRONLY | O_CREAT | O_TRUNC));
    MUSTER_TRY(WriteAll(file.get(), frame));
    if ((syncs && fdatasync(file.get()) != 0) || rename(draft.c_str(), path.c_str()) != 0)
      return SystemError("cannot write " + path);
    return {};
  };
  Status written = write();
  if (!written.ok()) unlink(draft.c_str());
  written_since_trim_ += std::max(frame.size(), kBlockBytes);
  if (written_since_trim_ > limit_bytes_ / 8) Trim();
  return written;
}

void BlobCache::Erase(const std::string& owner, const std::string& name) const {
  unlink(PathOf(owner, name).c_str());
}

uint64_t BlobCache::Trim(uint64_t wanted_bytes) {
  constexpr time_t kDay = time_t{24} * 3600;
  // A save that is under way has blobs that nothing keeps yet.
  constexpr time_t kTooNew = 120;
  struct File {
    time_t used;
    uint64_t bytes;
    std::string path;
  };
  written_since_trim_ = 0;
  const std::scoped_lock lock(trimming_);
  std::vector<File> files;
  uint64_t total = 0;
  for (const std::string& owner : NamesIn(dir_)) {
    for (const std::string& name : NamesIn(Resolve(dir_, owner))) {
      struct stat status{};
      if (lstat(PathOf(owner, name).c_str(), &status) != 0 || status.st_nlink > 1) continue;
      files.push_back(
          {status.st_mtim.tv_sec, static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE, PathOf(owner, name)});
      total += files.back().bytes;
    }
  }
  std::ranges::sort(files, {}, &File::used);
  const uint64_t most = total - std::min(total, wanted_bytes);
  const time_t now = time(nullptr);
  for (const File& file : files) {
    const bool is_over_limit =
        total > limit_bytes_ && (file.used < now - kTooNew || total > 2 * limit_bytes_);
    if (total <= most && !is_over_limit && file.used >= now - kDay) break;
    unlink(file.path.c_str());
    total -= file.bytes;
  }
  return total;
}

}  // namespace muster::trees
