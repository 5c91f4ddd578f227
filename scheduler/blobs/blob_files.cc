#include "scheduler/blobs/blob_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "filetree/trees/tree.h"

namespace muster::blobs {
namespace {

constexpr size_t kMaxChecks = 100'000;
constexpr const char* kDraftsDir = ".drafts";
constexpr const char* kDoomedDir = ".doomed";
constexpr std::string_view kOnNodes = "nodes";

Error Unreadable(const std::string& path, std::string_view what) {
  return {ErrorCode::kNotFound, Format("the scheduler's copy is {}: {}", what, path),
          "send the file again, or have an administrator run `muster admin check --repair`"};
}

std::optional<Stub> ReadStub(const std::string& path) {
  std::array<char, 128> target{};
  if (readlink(path.c_str(), target.data(), target.size() - 1) < 0) return std::nullopt;
  const auto words = Split(target.data(), ' ');
  if (words.size() != 3) return std::nullopt;
  return Stub{words[0] == kOnNodes ? "" : std::string(words[0]),
              std::strtoull(std::string(words[1]).c_str(), nullptr, 16), ParseDigits(words[2]).value_or(0)};
}

// No blob has such a name, so the file never comes back.
std::string WithRandomEnding(const std::string& path) { return path + "." + Hex(RandomBytes(8)); }

}  // namespace

bool IsInFileStore(std::string_view link_target) {
  return !link_target.empty() && Split(link_target, ' ')[0] != kOnNodes;
}

BlobFiles::BlobFiles(std::string dir, Fetch fetch, Mirror& mirror)
    : dir_(std::move(dir)), fetch_(std::move(fetch)), mirror_(mirror) {
  ListPlaces();
}

Status BlobFiles::DropDrafts(const std::string& dir) { return RemoveTree(Resolve(dir, kDraftsDir)); }

std::string BlobFiles::PathOf(const std::string& owner, const std::string& name) const {
  MUSTER_CHECK(!owner.empty() && owner[0] != '.' && owner.find('/') == std::string::npos);
  return Format("{}/{}/{}", dir_, owner, name);
}

Result<std::vector<std::string>> BlobFiles::Owners() const {
  MUSTER_ASSIGN(std::vector<std::string> names, ListDir(dir_));
  std::erase_if(names, [](const std::string& name) { return name[0] == '.' || name == "lost+found"; });
  return names;
}

Result<std::vector<std::string>> BlobFiles::Names(const std::string& owner) const {
  return IsDirectory(PathOf(owner, "")) ? ListDir(PathOf(owner, "")) : std::vector<std::string>();
}

void BlobFiles::ListPlaces() {
  std::vector<std::string> places = {kUnused, kExpiring};
  for (const std::string& name : NamesIn(dir_)) {
    if (name[0] == '.' && name != kDraftsDir && name != kDoomedDir && name != kCopySetsDir &&
        std::ranges::count(places, name) == 0 && IsDirectory(Resolve(dir_, name)))
      places.push_back(name);
  }
  const std::scoped_lock lock(mutex_);
  places_ = std::move(places);
}

BlobFiles::Found BlobFiles::Find(const std::string& owner, const std::string& name) {
  const std::string path = PathOf(owner, name);
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) {
    std::unique_lock lock(mutex_);
    const std::vector<std::string> places = places_;
    lock.unlock();
    const auto brings_back = [&](const std::string& place) {
      const std::string aside = Format("{}/{}/{}/{}", dir_, place, owner, name);
      const auto bring_back = [&] {
        return link(aside.c_str(), path.c_str()) == 0 || errno == EEXIST ? Status() : SystemError(path);
      };
      return lstat(aside.c_str(), &status) == 0 && MakeDirs(DirName(path)).ok() &&
             mirror_.Change({path}, bring_back).ok();
    };
    if (std::ranges::none_of(places, brings_back)) return {};
    lstat(path.c_str(), &status);
    if (on_return_) on_return_(owner, name);
  }
  Found found{
      std::hash<std::string>()(Format("{} {} {}", status.st_ino, status.st_size, NanosOf(status.st_ctim))) |
          1,
      static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE};
  if (S_ISLNK(status.st_mode)) found.stub = ReadStub(path);
  if (found.stub) found.bytes = found.stub->bytes;
  found.is_known_damaged = LastCheck(path, found.version) == false;
  return found;
}

std::vector<std::string> BlobFiles::NamesElsewhereThan(const std::string& owner,
                                                       const std::string& store) const {
  std::vector<std::string> names;
  for (const char* place : {".", kUnused, kExpiring}) {
    const std::string dir = Format("{}/{}/{}", dir_, place, owner);
    for (const std::string& name : NamesIn(dir)) {
      if (const auto stub = ReadStub(Resolve(dir, name));
          stub && !stub->is_on_nodes() && stub->store != store)
        names.push_back(name);
    }
  }
  return names;
}

std::optional<Stub> BlobFiles::StubOf(const std::string& owner, const std::string& name) const {
  return ReadStub(PathOf(owner, name));
}

std::optional<bool> BlobFiles::LastCheck(const std::string& path, uint64_t version) {
  const std::scoped_lock lock(mutex_);
  const auto found = checks_.find(path);
  return found != checks_.end() && found->second.version == version ? std::optional(found->second.is_intact)
                                                                    : std::nullopt;
}

void BlobFiles::Remember(const std::string& path, Check check) {
  const std::scoped_lock lock(mutex_);
  if (checks_.size() >= kMaxChecks) checks_.clear();
  checks_[path] = check;
}

void BlobFiles::ForgetChecks() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(checks_, [](const auto& each) { return each.second.is_intact; });
}

bool BlobFiles::Has(const std::string& owner, const std::string& name) {
  const Found found = Find(owner, name);
  return found.version != 0 && !found.is_known_damaged;
}

bool BlobFiles::IsIntact(const std::string& owner, const std::string& name) {
  const uint64_t version = Find(owner, name).version;
  const std::optional<bool> check = LastCheck(PathOf(owner, name), version);
  return version != 0 && (check ? *check : Read(owner, name).ok());
}

Result<std::string> BlobFiles::Read(const std::string& owner, const std::string& name) {
  const std::string path = PathOf(owner, name);
  while (true) {
    const Found found = Find(owner, name);
    if (found.version == 0) return Unreadable(path, "missing");
    auto frame =
        found.stub && fetch_ ? fetch_(owner, name, *found.stub) : ReadFile(path, 2 * trees::kBlobBytes);
    // It has been moved meanwhile.
    if (!frame.ok() && Find(owner, name).version != found.version) continue;
    if (found.stub && !frame.ok() && !IsMissing(frame)) return frame;
    const bool is_intact = frame.ok() && ((!found.stub && LastCheck(path, found.version) == true) ||
                                          trees::Decompress(*frame, name).ok());
    Remember(path, {found.version, is_intact});
    if (is_intact || (found.stub && !frame.ok())) return frame;
    return Unreadable(path, "damaged");
  }
}

Result<std::string> BlobFiles::NewDraft(const std::string& owner) {
  if (!IsDirectory(PathOf(owner, ""))) {
    MUSTER_TRY(MakeDirs(PathOf(owner, "")));
    MUSTER_TRY(SyncDir(dir_));
  }
  MUSTER_TRY(MakeDirs(Resolve(dir_, kDraftsDir)));
  return WithRandomEnding(Format("{}/{}/blob", dir_, kDraftsDir));
}

// The object of a stub that is replaced goes the way of all unneeded blobs.
Status BlobFiles::PutInPlace(const std::string& draft, const std::string& owner, const std::string& name) {
  const std::string path = PathOf(owner, name);
  if (const auto old = ReadStub(path); old && !old->is_on_nodes()) {
    if (old == ReadStub(draft)) return RemoveTree(draft);
    const std::string aside = Format("{}/{}/{}/{}", dir_, kUnused, owner, name);
    if (MakeDirs(DirName(aside)).ok()) (void)!link(path.c_str(), WithRandomEnding(aside).c_str());
  }
  return rename(draft.c_str(), path.c_str()) == 0 ? Status() : SystemError("cannot write " + path);
}

Status BlobFiles::Write(const std::string& owner, const std::map<std::string, const std::string*>& frames) {
  std::vector<std::string> paths;
  paths.reserve(frames.size());
  for (const auto& [name, frame] : frames) paths.push_back(PathOf(owner, name));
  return mirror_.Change(paths, [&] { return WriteHere(owner, frames); });
}

Status BlobFiles::WriteStubs(const std::string& owner, const std::map<std::string, Stub>& stubs) {
  if (stubs.empty()) return {};
  std::vector<std::string> paths;
  if (!stubs.begin()->second.is_on_nodes()) paths.push_back(Resolve(dir_, kStoresFile));
  for (const auto& [name, stub] : stubs) paths.push_back(PathOf(owner, name));
  return mirror_.Change(paths, [&] { return WriteStubsHere(owner, stubs); });
}

// One sync of the file system is cheaper than one for each of many small files.
Status BlobFiles::WriteHere(const std::string& owner,
                            const std::map<std::string, const std::string*>& frames) {
  constexpr size_t kFew = 16;
  MUSTER_ASSIGN(const std::string draft, NewDraft(owner));
  const auto write = [&]() -> Status {
    std::vector<Fd> few;
    for (const auto& [name, frame] : frames) {
      MUSTER_ASSIGN(Fd file, Open(draft + name, O_WRONLY | O_CREAT | O_TRUNC));
      MUSTER_TRY(WriteAll(file.get(), *frame));
      if (frames.size() > kFew) continue;
      // Begun together, they share one commit of the file system's journal.
      sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
      few.push_back(std::move(file));
    }
    if (frames.size() > kFew) MUSTER_TRY(SyncFileSystem(dir_));
    for (const Fd& file : few) {
      if (fdatasync(file.get()) != 0) return SystemError("cannot sync " + dir_);
    }
    for (const auto& [name, frame] : frames) {
      MUSTER_TRY(PutInPlace(draft + name, owner, name));
      Remember(PathOf(owner, name), {Find(owner, name).version, true});
    }
    return SyncDir(PathOf(owner, ""));
  };
  Status written = write();
  for (auto each = frames.begin(); !written.ok() && each != frames.end(); ++each)
    unlink((draft + each->first).c_str());
  return written;
}

Status BlobFiles::WriteStubsHere(const std::string& owner, const std::map<std::string, Stub>& stubs) {
  MUSTER_ASSIGN(const std::string draft, NewDraft(owner));
  for (const auto& [name, stub] : stubs) {
    // Under 60 bytes, so that it lies in the link's inode.
    const std::string target =
        Format("{} {:x} {}", stub.is_on_nodes() ? kOnNodes : stub.store, stub.tag, stub.bytes);
    if (symlink(target.c_str(), draft.c_str()) != 0)
      return SystemError("cannot write " + PathOf(owner, name));
    MUSTER_TRY(PutInPlace(draft, owner, name));
  }
  return SyncDir(PathOf(owner, ""));
}

Status BlobFiles::SetAside(const std::string& owner, const std::vector<std::string>& names,
                           const std::string& place) {
  if (names.empty()) return {};
  const std::string to = Format("{}/{}/{}/", dir_, place, owner);
  MUSTER_TRY(MakeDirs(to));
  ListPlaces();
  for (const std::string& name : names) {
    const std::string path = PathOf(owner, name);
    struct stat own{};
    struct stat aside{};
    if (lstat(path.c_str(), &own) != 0) continue;
    // A rename does nothing if both names are of one file.
    const bool is_there = lstat((to + name).c_str(), &aside) == 0 && aside.st_ino == own.st_ino;
    if (!is_there && S_ISLNK(aside.st_mode))
      (void)!link((to + name).c_str(), WithRandomEnding(to + name).c_str());
    if ((is_there ? unlink(path.c_str()) : rename(path.c_str(), (to + name).c_str())) != 0)
      return SystemError("cannot set aside " + path);
  }
  return {};
}

Status BlobFiles::KeepAll(const std::string& owner, const std::string& place, const std::string& reason) {
  const std::string to = Format("{}/{}/{}/", dir_, place, owner);
  if (Exists(to + "." + reason)) return {};
  MUSTER_TRY(MakeDirs(to));
  ListPlaces();
  MUSTER_ASSIGN(const std::vector<std::string> names, Names(owner));
  for (const std::string& name : names) {
    if (link(PathOf(owner, name).c_str(), (to + name).c_str()) != 0 && errno != EEXIST)
      return SystemError("cannot keep " + PathOf(owner, name));
  }
  return ReplaceFile(to + "." + reason, "");
}

Status BlobFiles::Clear(const std::string& place, const std::string& owner) {
  const std::string dir = Resolve(dir_, place);
  const bool may_have_stubs = Exists(Resolve(dir_, kStoresFile));
  for (const std::string& each : !may_have_stubs ? std::vector<std::string>()
                                 : owner.empty() ? NamesIn(dir)
                                                 : std::vector{owner}) {
    const std::string doomed = Format("{}/{}/{}/", dir_, kDoomedDir, each);
    for (const std::string& name : NamesIn(Resolve(dir, each))) {
      const std::string path = Format("{}/{}/{}", dir, each, name);
      if (const auto stub = ReadStub(path); !stub || stub->is_on_nodes()) continue;
      MUSTER_TRY(MakeDirs(doomed));
      if (rename(path.c_str(), WithRandomEnding(doomed + name).c_str()) != 0)
        return SystemError("cannot delete " + path);
    }
  }
  return RemoveTree(Format("{}/{}", dir, owner));
}

Status BlobFiles::Replace(const std::string& to, const std::string& from) {
  MUSTER_TRY(Clear(to));
  if (rename(Resolve(dir_, from).c_str(), Resolve(dir_, to).c_str()) != 0 && errno != ENOENT)
    return SystemError("cannot rename " + Resolve(dir_, from));
  return {};
}

std::vector<BlobFiles::Doomed> BlobFiles::ListDoomed() const {
  std::vector<Doomed> doomed;
  const std::string dir = Resolve(dir_, kDoomedDir);
  for (const std::string& owner : NamesIn(dir)) {
    for (const std::string& name : NamesIn(Resolve(dir, owner))) {
      const std::string path = Format("{}/{}/{}", dir, owner, name);
      const std::string blob = name.substr(0, name.find('.'));
      const std::optional<Stub> stub = ReadStub(path);
      // The object stays while its stub has another name.
      if (struct stat status{};
          stub && lstat(path.c_str(), &status) == 0 && status.st_nlink == 1 && stub != StubOf(owner, blob)) {
        doomed.push_back({path, owner, blob, *stub});
      } else {
        unlink(path.c_str());
      }
    }
  }
  std::vector<std::string> paths;
  paths.reserve(doomed.size());
  for (const Doomed& each : doomed) paths.push_back(PathOf(each.owner, each.name));
  mirror_.Copy(paths);
  return doomed;
}

Status BlobFiles::ForgetSetAsideObjects() {
  for (const std::string& place : NamesIn(dir_)) {
    for (const std::string& owner :
         place[0] == '.' ? NamesIn(Resolve(dir_, place)) : std::vector<std::string>()) {
      const std::string dir = Format("{}/{}/{}", dir_, place, owner);
      for (const std::string& name : NamesIn(dir)) {
        if (const auto stub = ReadStub(Resolve(dir, name)); stub && !stub->is_on_nodes())
          MUSTER_TRY(RemoveTree(Resolve(dir, name)));
      }
    }
  }
  return {};
}

}  // namespace muster::blobs
