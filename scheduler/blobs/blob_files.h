// The files of a directory of blobs: DIR/OWNER/NAME holds one blob as a zstd frame. Blobs that are set aside
// lie in DIR/PLACE/OWNER, where PLACE begins with a dot, and come back by themselves when they are asked for.
// Not thread-safe.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/result.h"

namespace muster::blobs {

class BlobFiles {
 public:
  explicit BlobFiles(std::string dir);

  [[nodiscard]] std::string PathOf(const std::string& owner, const std::string& name) const;
  [[nodiscard]] Result<std::vector<std::string>> Owners() const;
  // Sorted, and without those that are set aside.
  [[nodiscard]] Result<std::vector<std::string>> Names(const std::string& owner) const;

  // Whether the blob has a file that is not known to be damaged.
  bool Has(const std::string& owner, const std::string& name);
  // Whether the blob has a file with the right content. Reads it, unless that was done lately.
  bool IsIntact(const std::string& owner, const std::string& name);
  // The blob's frame. Fails with kNotFound if the file is missing or damaged.
  Result<std::string> Read(const std::string& owner, const std::string& name);
  // Has each intact blob read again at its next use.
  void ForgetChecks();
  // Writes frames by their blobs' names, over any files of those names. They are on disk when this returns.
  Status Write(const std::string& owner, const std::map<std::string, const std::string*>& frames);

  // Moves blobs to `place`.
  Status SetAside(const std::string& owner, const std::vector<std::string>& names, const std::string& place);
  // Gives all of the owner's blobs a second name in `place`, once for each `reason`.
  Status KeepAll(const std::string& owner, const std::string& place, const std::string& reason);
  // Deletes all in `place`, or only what is `owner`'s.
  Status Clear(const std::string& place, const std::string& owner = "");
  // Deletes all in `to`, and moves the contents of `from` there.
  Status Replace(const std::string& to, const std::string& from);

 private:
  struct Check {
    // Changes when the file is written or replaced.
    uint64_t version;
    bool is_intact;
  };

  // 0 if the blob has no file, not even one that is set aside.
  uint64_t VersionOf(const std::string& owner, const std::string& name);
  [[nodiscard]] const Check* LastCheck(const std::string& path, uint64_t version) const;
  void Remember(const std::string& path, Check check);
  void ListPlaces();

  std::string dir_;
  std::vector<std::string> places_;
  // By path.
  std::unordered_map<std::string, Check> checks_;
};

}  // namespace muster::blobs
