#include "scheduler/blobs/blob_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "common/os/files.h"
#include "filetree/trees/tree.h"

namespace muster::blobs {
namespace {

constexpr size_t kMaxChecks = 100'000;

Error Unreadable(const std::string& path, std::string_view what) {
  return {ErrorCode::kNotFound, Format("the scheduler's copy is {}: {}", what, path),
          "send the file again, or have an administrator run `muster admin check --repair`"};
}

}  // namespace

BlobFiles::BlobFiles(std::string dir) : dir_(std::move(dir)) { ListPlaces(); }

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
  const auto names = ListDir(dir_);
  places_ = names.ok() ? *names : std::vector<std::string>();
  std::erase_if(places_,
                [&](const std::string& name) { return name[0] != '.' || !IsDirectory(Resolve(dir_, name)); });
}

uint64_t BlobFiles::VersionOf(const std::string& owner, const std::string& name) {
  const std::string path = PathOf(owner, name);
  struct stat status{};
  for (size_t tried = 0; stat(path.c_str(), &status) != 0; ++tried) {
    if (tried == places_.size()) return 0;
    const std::string aside = Format("{}/{}/{}/{}", dir_, places_[tried], owner, name);
    if (Exists(aside) && MakeDirs(DirName(path)).ok() && link(aside.c_str(), path.c_str()) != 0) return 0;
  }
  return std::hash<std::string>()(
             Format("{} {} {}", status.st_ino, status.st_size, NanosOf(status.st_ctim))) |
         1;
}

const BlobFiles::Check* BlobFiles::LastCheck(const std::string& path, uint64_t version) const {
  const auto found = checks_.find(path);
  return found != checks_.end() && found->second.version == version ? &found->second : nullptr;
}

void BlobFiles::Remember(const std::string& path, Check check) {
  if (checks_.size() >= kMaxChecks) checks_.clear();
  checks_[path] = check;
}

void BlobFiles::ForgetChecks() {
  std::erase_if(checks_, [](const auto& each) { return each.second.is_intact; });
}

bool BlobFiles::Has(const std::string& owner, const std::string& name) {
  const uint64_t version = VersionOf(owner, name);
  const Check* check = LastCheck(PathOf(owner, name), version);
  return version != 0 && (check == nullptr || check->is_intact);
}

bool BlobFiles::IsIntact(const std::string& owner, const std::string& name) {
  const uint64_t version = VersionOf(owner, name);
  const Check* check = LastCheck(PathOf(owner, name), version);
  return version != 0 && (check != nullptr ? check->is_intact : Read(owner, name).ok());
}

Result<std::string> BlobFiles::Read(const std::string& owner, const std::string& name) {
  const std::string path = PathOf(owner, name);
  const uint64_t version = VersionOf(owner, name);
  if (version == 0) return Unreadable(path, "missing");
  auto frame = ReadFile(path, 2 * trees::kBlobBytes);
  const Check* check = LastCheck(path, version);
  const bool is_intact =
      frame.ok() && ((check != nullptr && check->is_intact) || trees::Decompress(*frame, name).ok());
  Remember(path, {version, is_intact});
  return is_intact ? std::move(frame) : Unreadable(path, "damaged");
}

// One sync of the file system is cheaper than one for each of many small files.
Status BlobFiles::Write(const std::string& owner, const std::map<std::string, const std::string*>& frames) {
  constexpr size_t kFew = 16;
  const std::string dir = PathOf(owner, "");
  if (!IsDirectory(dir)) {
    MUSTER_TRY(MakeDirs(dir));
    MUSTER_TRY(SyncDir(dir_));
  }
  for (const auto& [name, frame] : frames) {
    MUSTER_ASSIGN(const Fd file, Open(dir + name + ".new", O_WRONLY | O_CREAT | O_TRUNC));
    MUSTER_TRY(WriteAll(file.get(), *frame));
    const bool is_last = name == frames.rbegin()->first;
    if (frames.size() <= kFew ? fdatasync(file.get()) != 0 : is_last && syncfs(file.get()) != 0)
      return SystemError("cannot sync " + dir);
  }
  for (const auto& [name, frame] : frames) {
    const std::string path = dir + name;
    if (rename((path + ".new").c_str(), path.c_str()) != 0) return SystemError("cannot write " + path);
    Remember(path, {VersionOf(owner, name), true});
  }
  return SyncDir(dir);
}

Status BlobFiles::SetAside(const std::string& owner, const std::vector<std::string>& names,
                           const std::string& place) {
  if (names.empty()) return {};
  const std::string to = Format("{}/{}/{}/", dir_, place, owner);
  MUSTER_TRY(MakeDirs(to));
  ListPlaces();
  for (const std::string& name : names) {
    const std::string path = PathOf(owner, name);
    // A rename does nothing if both names are of one file.
    unlink((to + name).c_str());
    if (rename(path.c_str(), (to + name).c_str()) != 0) return SystemError("cannot set aside " + path);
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
  return RemoveTree(Format("{}/{}/{}", dir_, place, owner));
}

Status BlobFiles::Replace(const std::string& to, const std::string& from) {
  MUSTER_TRY(Clear(to));
  if (rename(Resolve(dir_, from).c_str(), Resolve(dir_, to).c_str()) != 0 && errno != ENOENT)
    return SystemError("cannot rename " + Resolve(dir_, from));
  ListPlaces();
  return {};
}

}  // namespace muster::blobs
