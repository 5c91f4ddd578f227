#include "common/trees/destination.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "common/format.h"
#include "common/text.h"
#include "common/trees/source.h"

namespace muster::trees {
namespace {

Result<Fd> MakeAndEnter(int root, const std::vector<std::string_view>& names) {
  Fd dir(fcntl(root, F_DUPFD_CLOEXEC, 0));
  for (const std::string_view part : names) {
    const std::string name(part);
    if (mkdirat(dir.get(), name.c_str(), 0777) != 0 && errno != EEXIST) {
      return SystemError("cannot make " + Quoted(name));
    }
    Fd next(openat(dir.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!next.valid()) {
      return Error{ErrorCode::kConflict, Quoted(name) + " is in the way, and is no directory",
                   "move it, or name another directory"};
    }
    dir = std::move(next);
  }
  return dir;
}

Status Fill(int dir, const std::string& name, const pb::FileEntry& entry, const Fetch& fetch) {
  if (entry.kind() == pb::FileEntry::LINK) {
    return symlinkat(entry.target().c_str(), dir, name.c_str()) == 0 ? Status()
                                                                     : SystemError("cannot make the link");
  }
  const mode_t mode = (entry.mode() & 0777) | 0600;
  // A large one has no name until it is whole, so that an interrupt leaves nothing behind. NFS cannot do
  // that.
  Fd file(entry.size() > kBlobBytes ? openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1);
  const bool is_nameless = file.valid();
  if (!is_nameless) file = Fd(openat(dir, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file.valid()) return SystemError("cannot write");
  for (int index = 0; index * kBlobBytes < entry.size(); ++index) {
    MUSTER_ASSIGN(const std::string content, fetch(entry, index));
    if (content.size() != BlobSize(entry, index)) {
      return Error{ErrorCode::kFailed, "its content does not have its size"};
    }
    MUSTER_TRY(WriteAll(file.get(), content));
  }
  const timespec modified{entry.modified_ns() / 1'000'000'000, entry.modified_ns() % 1'000'000'000};
  const std::array times = {timespec{0, UTIME_OMIT}, modified};
  futimens(file.get(), times.data());
  if (is_nameless && linkat(AT_FDCWD, Format("/proc/self/fd/{}", file.get()).c_str(), dir, name.c_str(),
                            AT_SYMLINK_FOLLOW) != 0) {
    return SystemError("cannot write");
  }
  return {};
}

Status WriteEntry(int root, const pb::FileEntry& entry, const Fetch& fetch) {
  MUSTER_TRY(CheckPath(entry.path()));
  std::vector<std::string_view> parents = Split(entry.path(), '/');
  if (entry.kind() != pb::FileEntry::DIRECTORY) parents.pop_back();
  MUSTER_ASSIGN(const Fd dir, MakeAndEnter(root, parents));
  if (entry.kind() != pb::FileEntry::FILE && entry.kind() != pb::FileEntry::LINK) return {};
  const std::string draft = Format(".muster-{}.part", getpid());
  Status written = Fill(dir.get(), draft, entry, fetch);
  if (written.ok() && renameat(dir.get(), draft.c_str(), dir.get(), BaseName(entry.path()).c_str()) != 0) {
    written = SystemError("cannot write");
  }
  if (!written.ok()) unlinkat(dir.get(), draft.c_str(), 0);
  return written;
}

}  // namespace

Status Write(const Entries& entries, const std::string& dir, const Fetch& fetch, const Meter& meter) {
  MUSTER_TRY(MakeDirs(dir, 0777));
  MUSTER_ASSIGN(const Fd root, Open(dir, O_PATH | O_DIRECTORY));
  const uint64_t total = TotalBytes(entries);
  uint64_t done = 0;
  const auto counting = [&](const pb::FileEntry& file, int index) {
    meter(done += BlobSize(file, index), total);
    return fetch(file, index);
  };
  for (const auto& [path, entry] : entries) {
    if (const Status written = WriteEntry(root.get(), entry, counting); !written.ok()) {
      return written.error().At(Printable(path));
    }
  }
  return {};
}

Result<Entries> Copy(const std::string& from, const std::string& to, const Meter& meter) {
  Source source(from);
  MUSTER_ASSIGN(Entries entries, source.List(Source::Filter::kAll));
  if (!source.unreadable().empty()) return source.unreadable().front();
  if (entries.empty()) return entries;
  MUSTER_TRY(Write(
      entries, to, [&](const pb::FileEntry& file, int index) { return source.Read(file, index); }, meter));
  return entries;
}

}  // namespace muster::trees
