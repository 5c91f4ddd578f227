// What a directory held at one moment, by which a restart in place undoes an attempt's changes. Paths are
// relative to the directory. Other file systems below it, and Python's compiled files, are left alone.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "common/base/result.h"
#include "proto/supervisor.pb.h"

namespace muster::stage {

class Baseline {
 public:
  using Filter = std::function<bool(const std::string& path)>;
  struct Changes {
    // Of a new directory, only the directory itself.
    std::vector<std::string> added;
    // What has been changed or removed. A directory comes before its contents.
    std::vector<std::string> altered;
  };

  // What `follows` refuses may change freely, with all that is in it.
  explicit Baseline(std::string root, const Filter& follows = [](const std::string&) { return true; });

  [[nodiscard]] Result<Changes> Compare() const;
  // Takes the path as it is now for unchanged.
  void Accept(const std::string& path);
  [[nodiscard]] const pb::TrackedFile& Before(const std::string& path) const { return files_.at(path); }
  [[nodiscard]] std::string PathOf(const std::string& path) const { return root_ + "/" + path; }

 private:
  void Record(const std::string& dir, const Filter& follows);
  Status Compare(const std::string& dir, std::set<std::string>& intact, Changes& changes) const;

  std::string root_;
  dev_t device_ = 0;
  std::map<std::string, pb::TrackedFile> files_;
  std::set<std::string> ignored_;
};

// Whether a file still has the state that was recorded for it.
bool IsUnchanged(const pb::TrackedFile& recorded, const pb::TrackedFile& now);

}  // namespace muster::stage
