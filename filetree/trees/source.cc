#include "filetree/trees/source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"

namespace muster::trees {
namespace {

constexpr size_t kMaxOpenFiles = 512;

void Describe(const struct stat& status, pb::FileEntry& entry) {
  if (S_ISDIR(status.st_mode)) {
    entry.set_kind(pb::FileEntry::DIRECTORY);
    return entry.set_mode(status.st_mode & 0777);
  }
  if (S_ISLNK(status.st_mode)) return entry.set_kind(pb::FileEntry::LINK);
  if (!S_ISREG(status.st_mode)) return;
  entry.set_kind(pb::FileEntry::FILE);
  entry.set_mode(status.st_mode & 0777);
  entry.set_size(status.st_size);
  entry.set_modified_ns(NanosOf(status.st_mtim));
}

// The copy will have another path, so a link into the tree must not name the tree's.
std::string Portable(const std::string& target, const std::string& link_dir, const std::string& root) {
  if (!target.starts_with('/') || !IsWithin(Normalize(target), Normalize(root))) return target;
  return std::filesystem::path(Normalize(target)).lexically_relative(Normalize(link_dir)).string();
}

}  // namespace

Result<Entries> Source::List() {
  Entries entries;
  MUSTER_TRY(ListBelow("", entries));
  return entries;
}

Status Source::ListBelow(const std::string& prefix, Entries& entries) {
  MUSTER_ASSIGN(const auto names, NamesIn(prefix));
  for (const std::string& name : names) {
    const auto entry = Examine(prefix + name);
    if (!entry) continue;
    MUSTER_TRY(Add(*entry, entries));
    if (entry->kind() == pb::FileEntry::DIRECTORY) MUSTER_TRY(ListBelow(entry->path() + "/", entries));
  }
  return {};
}

Result<std::vector<std::string>> Source::NamesIn(const std::string& prefix) {
  auto names = ListDir(Resolve(dir_, prefix));
  if (names.ok() || prefix.empty()) return names;
  if (!IsMissing(names)) unreadable_.push_back(names.error());
  return std::vector<std::string>();
}

std::optional<pb::FileEntry> Source::Examine(const std::string& path) {
  const std::string absolute = Resolve(dir_, path);
  struct stat status{};
  if (lstat(absolute.c_str(), &status) != 0 && errno != ENOENT) {
    unreadable_.push_back(SystemError("cannot examine " + absolute));
  }
  pb::FileEntry entry;
  entry.set_path(path);
  Describe(status, entry);
  if (entry.kind() == pb::FileEntry::UNKNOWN) return std::nullopt;
  if (entry.kind() == pb::FileEntry::LINK) {
    std::string target(PATH_MAX, '\0');
    target.resize(std::max<ssize_t>(readlink(absolute.c_str(), target.data(), target.size()), 0));
    if (target.empty()) return std::nullopt;
    entry.set_target(Portable(target, DirName(absolute), dir_));
  }
  return entry;
}

Status Source::Add(const pb::FileEntry& entry, Entries& entries) const {
  MUSTER_TRY(CheckPath(entry.path()));
  if (entries.size() == kMaxEntries) {
    const std::string prefix = entry.path().substr(0, entry.path().rfind('/') + 1);
    return Error{ErrorCode::kTooLarge, Format("{} has over {} files; the count reached that in {}", dir_,
                                              kMaxEntries, Quoted(prefix))};
  }
  entries[entry.path()] = entry;
  return {};
}

Result<Entries> Source::ListFile(const std::string& name) {
  MUSTER_ASSIGN(open_[name], Open(Resolve(dir_, name), O_RDONLY | O_NONBLOCK));
  struct stat status{};
  fstat(open_[name].get(), &status);
  pb::FileEntry entry;
  entry.set_path(name);
  Describe(status, entry);
  if (entry.kind() != pb::FileEntry::FILE) return Invalid(Quoted(Resolve(dir_, name)) + " is not a file");
  return Entries{{name, entry}};
}

Result<int> Source::OpenFile(const std::string& path) {
  if (const auto found = open_.find(path); found != open_.end()) return found->second.get();
  if (last_.first == path) return last_.second.get();
  MUSTER_ASSIGN(Fd file, Open(Resolve(dir_, path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  const int fd = file.get();
  if (open_.size() < kMaxOpenFiles) {
    open_[path] = std::move(file);
  } else {
    last_ = {path, std::move(file)};
  }
  return fd;
}

Status Source::HashFile(pb::FileEntry& file, const std::function<void(uint64_t)>& advance) {
  MUSTER_ASSIGN(const int fd, OpenFile(file.path()));
  // It may have been replaced since it was listed.
  if (struct stat status{}; fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) Describe(status, file);
  for (uint64_t offset = 0; offset < file.size(); offset += kBlobBytes) {
    const uint64_t wanted = BlobSize(file, file.blobs_size());
    const auto content = ReadAt(fd, offset, wanted);
    if (!content.ok()) return content.error().At(Resolve(dir_, file.path()));
    if (content->size() < wanted) file.set_size(offset + content->size());
    if (!content->empty()) file.add_blobs(NameOf(*content));
    advance(content->size());
  }
  return {};
}

void Source::Hash(Entries& entries, const Meter& meter) {
  const uint64_t total = TotalBytes(entries);
  uint64_t done = 0;
  for (auto entry = entries.begin(); entry != entries.end();) {
    const bool is_file = entry->second.kind() == pb::FileEntry::FILE;
    const Status hashed =
        is_file ? HashFile(entry->second, [&](uint64_t bytes) { meter(done += bytes, total); }) : Status();
    if (!hashed.ok() && hashed.error().code != ErrorCode::kNotFound) unreadable_.push_back(hashed.error());
    entry = hashed.ok() ? std::next(entry) : entries.erase(entry);
  }
}

Result<std::string> Source::Read(const pb::FileEntry& file, int index) {
  MUSTER_ASSIGN(const int fd, OpenFile(file.path()));
  return ReadAt(fd, index * kBlobBytes, BlobSize(file, index));
}

}  // namespace muster::trees
