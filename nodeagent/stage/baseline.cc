#include "nodeagent/stage/baseline.h"

#include <sys/stat.h>

#include "common/base/text.h"
#include "common/os/files.h"
#include "nodeagent/saving/tracker.h"

namespace muster::stage {
namespace {

std::string Below(const std::string& dir, const std::string& name) {
  return dir.empty() ? name : dir + "/" + name;
}

}  // namespace

bool IsUnchanged(const pb::TrackedFile& recorded, const pb::TrackedFile& now) {
  return recorded.mode() == now.mode() && recorded.size() == now.size() && recorded.inode() == now.inode() &&
         recorded.modified_ns() == now.modified_ns() && recorded.changed_ns() == now.changed_ns();
}

Baseline::Baseline(std::string root, const Filter& follows) : root_(std::move(root)) {
  if (struct stat status{}; stat(root_.c_str(), &status) == 0) device_ = status.st_dev;
  Record("", follows);
}

void Baseline::Record(const std::string& dir, const Filter& follows) {
  for (const std::string& name : NamesIn(PathOf(dir))) {
    const std::string path = Below(dir, name);
    struct stat status{};
    if (!follows(path) || lstat(PathOf(path).c_str(), &status) != 0 ||
        (S_ISDIR(status.st_mode) && status.st_dev != device_)) {
      ignored_.insert(path);
      continue;
    }
    files_[path] = saving::StateOf(status);
    if (S_ISDIR(status.st_mode)) Record(path, follows);
  }
}

void Baseline::Accept(const std::string& path) {
  if (struct stat status{}; lstat(PathOf(path).c_str(), &status) == 0) files_[path] = saving::StateOf(status);
}

Result<Baseline::Changes> Baseline::Compare() const {
  Changes changes;
  std::set<std::string> intact;
  if (Exists(root_) || !files_.empty()) MUSTER_TRY(Compare("", intact, changes));
  for (const auto& [path, state] : files_) {
    if (!intact.contains(path)) changes.altered.push_back(path);
  }
  // Such as a virtual environment that a setup has made.
  for (const std::string& path : ignored_) {
    if (struct stat status{}; BaseName(path) != "__pycache__" && lstat(PathOf(path).c_str(), &status) != 0)
      return Error{ErrorCode::kConflict, "the last attempt has removed " + Quoted(path)};
  }
  return changes;
}

Status Baseline::Compare(const std::string& dir, std::set<std::string>& intact, Changes& changes) const {
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(PathOf(dir)));
  for (const std::string& name : names) {
    const std::string path = Below(dir, name);
    const auto known = files_.find(path);
    struct stat status{};
    if (ignored_.contains(path) || (name == "__pycache__" && known == files_.end()) ||
        lstat(PathOf(path).c_str(), &status) != 0)
      continue;
    if (S_ISDIR(status.st_mode) && status.st_dev != device_)
      return Error{ErrorCode::kConflict, "the last attempt has mounted something at " + Quoted(path)};
    if (known == files_.end() || (known->second.mode() & S_IFMT) != (status.st_mode & S_IFMT)) {
      changes.added.push_back(path);
    } else if (S_ISDIR(status.st_mode)) {
      if (known->second.mode() == status.st_mode) intact.insert(path);
      MUSTER_TRY(Compare(path, intact, changes));
    } else if (IsUnchanged(known->second, saving::StateOf(status))) {
      intact.insert(path);
    }
  }
  return {};
}

}  // namespace muster::stage
