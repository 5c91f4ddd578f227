#include "filetree/trees/data_set.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <thread>

#include "common/base/format.h"
#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/units.h"
#include "common/os/files.h"

namespace muster::trees {
namespace {

class DataWalk {
 public:
  explicit DataWalk(const std::string& root) : root_(root) {}

  Result<Entries> Run() && {
    MUSTER_TRY(IsDirectory(root_) ? ListBelow("", false) : Add(root_, BaseName(root_), true));
    return std::move(entries_);
  }

 private:
  // `is_outside`: a link has led to this directory.
  Status ListBelow(const std::string& prefix, bool is_outside) {
    const std::string dir = Resolve(root_, prefix);
    struct stat status{};
    stat(dir.c_str(), &status);
    const std::pair identity(status.st_dev, status.st_ino);
    if (std::ranges::count(above_, identity) != 0)
      return Invalid(Quoted(dir) + " is a link to a directory that holds it", "remove the link");
    above_.push_back(identity);
    MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(dir));
    for (const std::string& name : names) MUSTER_TRY(Add(Resolve(dir, name), prefix + name, is_outside));
    above_.pop_back();
    return {};
  }

  // Whether a copy of the link would lead to the copy of its target.
  [[nodiscard]] static bool StaysInside(const std::string& path, const std::filesystem::path& target) {
    const std::filesystem::path place =
        (std::filesystem::path(path).parent_path() / target).lexically_normal();
    return target.is_relative() && target == target.lexically_normal() && *place.begin() != "..";
  }

  Status Add(const std::string& absolute, const std::string& path, bool is_outside) {
    MUSTER_TRY(CheckPath(path));
    if (entries_.size() == kMaxDataEntries)
      return Invalid(Format("it has over {} files", kMaxDataEntries), "pack small files into archives");
    std::error_code is_no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(absolute, is_no_link);
    struct stat status{};
    if (stat(absolute.c_str(), &status) != 0) {
      return is_no_link ? SystemError("cannot read " + Quoted(absolute))
                        : Invalid("the link " + Quoted(absolute) + " leads nowhere", "mend or remove it");
    }
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) return {};
    pb::FileEntry& entry = entries_[path];
    entry.set_path(path);
    if (!is_no_link && !is_outside && StaysInside(path, target)) {
      entry.set_kind(pb::FileEntry::LINK);
      entry.set_target(target.string());
      return {};
    }
    entry.set_kind(S_ISDIR(status.st_mode) ? pb::FileEntry::DIRECTORY : pb::FileEntry::FILE);
    entry.set_mode(status.st_mode & 0777);
    if (S_ISDIR(status.st_mode)) return ListBelow(path + "/", is_outside || !is_no_link);
    entry.set_size(status.st_size);
    entry.set_modified_ns(NanosOf(status.st_mtim));
    entry.set_written_ns(NanosOf(status.st_ctim));
    return {};
  }

  const std::string& root_;
  Entries entries_;
  std::vector<std::pair<dev_t, ino_t>> above_;
};

}  // namespace

Result<Entries> ReadDataSet(const std::string& path, const Entries& known, uint64_t most_bytes,
                            const Meter& meter) {
  constexpr size_t kMostThreads = 8;
  // A file may change again within the tick of the clock in which it was listed.
  constexpr int64_t kTooRecentNs = 2'000'000'000;
  const int64_t began_ns = WallMicros() * 1000;
  MUSTER_ASSIGN(Entries entries, DataWalk(path).Run());
  if (const uint64_t bytes = TotalBytes(entries); bytes > most_bytes) {
    return Error{ErrorCode::kTooLarge,
                 Format("its {} do not fit in a node's cache, which holds at most {}", FormatBytes(bytes),
                        FormatBytes(most_bytes)),
                 "use a part of it, or have an administrator raise the agents' cache_limit"};
  }
  std::vector<std::pair<pb::FileEntry*, int>> unread;
  uint64_t total = 0;
  for (auto& [name, entry] : entries) {
    const auto before = known.find(name);
    if (before != known.end() && before->second.written_ns() == entry.written_ns() &&
        before->second.modified_ns() == entry.modified_ns() && before->second.size() == entry.size()) {
      *entry.mutable_blobs() = before->second.blobs();
      continue;
    }
    if (entry.written_ns() > began_ns - kTooRecentNs) entry.clear_written_ns();
    total += entry.size();
    for (int index = 0; index * kBlobBytes < entry.size(); ++index) {
      entry.add_blobs();
      unread.emplace_back(&entry, index);
    }
  }
  std::mutex mutex;
  uint64_t done = 0;
  MUSTER_TRY(ParallelFor(unread.size(), std::min<size_t>(std::thread::hardware_concurrency(), kMostThreads),
                         [&](size_t at) -> Status {
                           const auto [file, index] = unread[at];
                           MUSTER_ASSIGN(const std::string content, ReadDataBlob(path, *file, index));
                           *file->mutable_blobs(index) = NameOf(content);
                           const std::scoped_lock lock(mutex);
                           meter(done += content.size(), total);
                           return {};
                         }));
  return entries;
}

Result<std::string> ReadDataBlob(const std::string& path, const pb::FileEntry& file, int index) {
  const std::string whole = IsDirectory(path) ? Resolve(path, file.path()) : path;
  MUSTER_ASSIGN(const Fd fd, Open(whole, O_RDONLY | O_NONBLOCK));
  MUSTER_ASSIGN(std::string content, ReadAt(fd.get(), index * kBlobBytes, BlobSize(file, index)));
  if (content.size() == BlobSize(file, index)) return content;
  return Error{ErrorCode::kConflict, Quoted(whole) + " changed while it was being read"};
}

std::string Serialize(const Entries& entries) {
  pb::FileTree list;
  for (const auto& [path, entry] : entries) *list.add_entries() = entry;
  return list.SerializeAsString();
}

std::optional<Entries> ParseUnchecked(std::string_view bytes) {
  pb::FileTree list;
  if (!list.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return std::nullopt;
  Entries entries;
  for (const pb::FileEntry& entry : list.entries()) entries.emplace_hint(entries.end(), entry.path(), entry);
  return entries;
}

std::vector<Entries> CutIntoTrees(Entries entries) {
  std::vector<Entries> groups(1);
  size_t bytes = 0;
  while (!entries.empty()) {
    auto entry = entries.extract(entries.begin());
    entry.mapped().clear_written_ns();
    const size_t size = entry.mapped().ByteSizeLong();
    if (groups.back().size() == kMaxEntries / 2 || (bytes > 0 && bytes + size > kMaxListBytes / 2)) {
      groups.emplace_back();
      bytes = 0;
    }
    bytes += size;
    groups.back().insert(groups.back().end(), std::move(entry));
  }
  return groups;
}

}  // namespace muster::trees
