#include "filetree/trees/destination.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <ranges>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::trees {
namespace {

// Leaves out the blocks that have only zeros.
Status WriteSparsely(int file, uint64_t offset, std::string_view content) {
  constexpr size_t kBlockBytes = 4096;
  const auto is_hole = [&](size_t at) {
    return content.substr(at, kBlockBytes).find_first_not_of('\0') == std::string_view::npos;
  };
  for (size_t start = 0; start < content.size(); start += kBlockBytes) {
    size_t end = start;
    while (end < content.size() && !is_hole(end)) end += kBlockBytes;
    if (end > start) MUSTER_TRY(WriteAt(file, offset + start, content.substr(start, end - start)));
    start = end;
  }
  return {};
}

class Writer {
 public:
  Writer(Fd root, Purpose purpose, const Fetch& fetch, const Meter& meter, uint64_t total)
      : root_(std::move(root)), purpose_(purpose), fetch_(fetch), meter_(meter), total_(total) {}

  [[nodiscard]] bool fetch_failed() const { return fetch_failed_; }

  Status Add(const pb::FileEntry& entry) {
    MUSTER_TRY(CheckPath(entry.path()));
    if (entry.kind() == pb::FileEntry::DIRECTORY) return AddDirectory(entry);
    if (entry.kind() != pb::FileEntry::FILE && entry.kind() != pb::FileEntry::LINK) return {};
    MUSTER_TRY(Enter(ParentIn(entry), true));
    const std::string draft = Format(".muster-{}.part", getpid());
    const std::string name = BaseName(entry.path());
    const auto put_in_place = [&] {
      return renameat(dir_.get(), draft.c_str(), dir_.get(), name.c_str()) == 0;
    };
    Status written = entry.kind() == pb::FileEntry::LINK ? MakeLink(draft, entry) : MakeFile(draft, entry);
    if (written.ok() && !put_in_place() &&
        !(errno == EISDIR && purpose_ == Purpose::kRestore &&
          RemoveTree(PathOfFd(dir_.get()) + "/" + name).ok() && put_in_place())) {
      written = SystemError("cannot write");
    }
    if (!written.ok()) unlinkat(dir_.get(), draft.c_str(), 0);
    return written;
  }

  // A directory goes only if it is empty.
  void Remove(const pb::FileEntry& entry) {
    const std::string name = BaseName(entry.path());
    if (Enter(ParentIn(entry), false).ok() && unlinkat(dir_.get(), name.c_str(), 0) != 0)
      unlinkat(dir_.get(), name.c_str(), AT_REMOVEDIR);
  }

  // Last, and from the inside out, since a mode may forbid writing. Programs sort their checkpoints by time.
  void FinishDirectories() {
    for (const pb::FileEntry* entry : dated_) {
      if (Enter(entry->path(), false).ok())
        utimensat(AT_FDCWD, PathOfFd(dir_.get()).c_str(), TimesOf(*entry).data(), 0);
    }
    for (const auto& [path, mode] : std::views::reverse(std::exchange(modes_, {}))) {
      if (Enter(path, false).ok()) chmod(PathOfFd(dir_.get()).c_str(), mode);
    }
  }

 private:
  static std::string ParentIn(const pb::FileEntry& entry) {
    return entry.path().find('/') == std::string::npos ? "" : DirName(entry.path());
  }

  Status AddDirectory(const pb::FileEntry& entry) {
    made_.clear();
    MUSTER_TRY(Enter(entry.path(), true));
    const bool takes_mode =
        purpose_ == Purpose::kRestore || (purpose_ == Purpose::kDeliver && made_ == entry.path());
    if (takes_mode && entry.mode() != 0) modes_[entry.path()] = entry.mode() & 0777;
    if (takes_mode && entry.modified_ns() != 0) dated_.push_back(&entry);
    return {};
  }

  // Afterwards dir_ is that directory.
  Status Enter(const std::string& path, bool makes) {
    if (dir_.valid() && entered_ == path) return {};
    dir_ = Fd(fcntl(root_.get(), F_DUPFD_CLOEXEC, 0));
    entered_.clear();
    if (path.empty()) return {};
    for (const std::string_view part : Split(path, '/')) {
      const std::string name(part);
      const std::string next = entered_.empty() ? name : entered_ + "/" + name;
      const auto open = [&] {
        return Fd(openat(dir_.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
      };
      Fd below = open();
      if (!below.valid() && makes) {
        if (purpose_ == Purpose::kRestore) unlinkat(dir_.get(), name.c_str(), 0);
        if (mkdirat(dir_.get(), name.c_str(), 0777) == 0) made_ = next;
        if (made_ != next && errno != EEXIST) return SystemError("cannot make " + Quoted(name));
        below = open();
      }
      if (!below.valid()) {
        return Error{ErrorCode::kConflict, Quoted(name) + " is in the way, and is no directory",
                     "move it, or name another directory"};
      }
      // It may be a read-only one of an earlier call.
      if (struct stat status{}; fstat(below.get(), &status) == 0 && (status.st_mode & 0700) != 0700 &&
                                chmod(PathOfFd(below.get()).c_str(), status.st_mode | 0700) == 0) {
        modes_.try_emplace(next, status.st_mode & 07777);
      }
      dir_ = std::move(below);
      entered_ = next;
    }
    return {};
  }

  Status MakeLink(const std::string& name, const pb::FileEntry& entry) {
    if (symlinkat(entry.target().c_str(), dir_.get(), name.c_str()) != 0)
      return SystemError("cannot make the link");
    if (entry.modified_ns() != 0)
      utimensat(dir_.get(), name.c_str(), TimesOf(entry).data(), AT_SYMLINK_NOFOLLOW);
    return {};
  }

  Status MakeFile(const std::string& name, const pb::FileEntry& entry) {
    const mode_t mode = (entry.mode() & 0777) | 0600;
    // A large one has no name until it is whole, so that an interrupt leaves nothing behind. NFS cannot do
    // that.
    Fd file(entry.size() > kBlobBytes ? openat(dir_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1);
    const bool is_nameless = file.valid();
    if (!is_nameless)
      file = Fd(openat(dir_.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file.valid()) return SystemError("cannot write");
    MUSTER_TRY(Fill(file.get(), entry));
    if (purpose_ != Purpose::kWorkingCopy) fchmod(file.get(), entry.mode() & 0777);
    futimens(file.get(), TimesOf(entry).data());
    if (is_nameless &&
        linkat(AT_FDCWD, PathOfFd(file.get()).c_str(), dir_.get(), name.c_str(), AT_SYMLINK_FOLLOW) != 0)
      return SystemError("cannot write");
    return {};
  }

  Status Fill(int file, const pb::FileEntry& entry) {
    bool may_end_in_hole = false;
    for (int index = 0; index * kBlobBytes < entry.size(); ++index) {
      meter_(done_ += BlobSize(entry, index), total_);
      may_end_in_hole = true;
      if (IsHole(entry, index)) continue;
      const auto content = fetch_(entry, index);
      fetch_failed_ = !content.ok();
      MUSTER_TRY(content);
      if (content->size() != BlobSize(entry, index)) {
        return Error{ErrorCode::kFailed, "its content does not have its size"};
      }
      MUSTER_TRY(WriteSparsely(file, index * kBlobBytes, *content));
      may_end_in_hole = content->back() == '\0';
    }
    if (may_end_in_hole && ftruncate(file, static_cast<off_t>(entry.size())) != 0)
      return SystemError("cannot write");
    return {};
  }

  static std::array<timespec, 2> TimesOf(const pb::FileEntry& entry) {
    return {timespec{0, UTIME_OMIT},
            timespec{entry.modified_ns() / 1'000'000'000, entry.modified_ns() % 1'000'000'000}};
  }

  Fd root_;
  Purpose purpose_;
  const Fetch& fetch_;
  const Meter& meter_;
  uint64_t total_;
  uint64_t done_ = 0;
  Fd dir_;
  std::string entered_;
  // The directory that was made last.
  std::string made_;
  std::map<std::string, mode_t> modes_;
  std::vector<const pb::FileEntry*> dated_;
  bool fetch_failed_ = false;
};

}  // namespace

Status Write(const Entries& entries, const std::string& dir, Purpose purpose, const Fetch& fetch,
             const Meter& meter) {
  MUSTER_TRY(MakeDirs(dir, 0777));
  MUSTER_ASSIGN(Fd root, Open(dir, O_PATH | O_DIRECTORY));
  Writer writer(std::move(root), purpose, fetch, meter, TotalBytes(entries));
  for (const auto& [path, entry] : std::views::reverse(entries)) {
    if (entry.kind() == pb::FileEntry::REMOVED && purpose == Purpose::kRestore && CheckPath(path).ok())
      writer.Remove(entry);
  }
  std::vector<Error> errors;
  for (auto entry = entries.begin(); entry != entries.end() && !writer.fetch_failed(); ++entry) {
    if (const Status added = writer.Add(entry->second); !added.ok())
      errors.push_back(added.error().At(Printable(entry->first)));
  }
  writer.FinishDirectories();
  if (errors.empty()) return {};
  if (writer.fetch_failed()) return errors.back();
  if (errors.size() > 1) errors[0].message += Format("; {} more could not be written", errors.size() - 1);
  return errors[0];
}

}  // namespace muster::trees
