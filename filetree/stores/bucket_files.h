// The objects at s3://BUCKET/PREFIX as the files of a directory.
#pragma once

#include "filetree/stores/bucket.h"
#include "filetree/trees/tree.h"

namespace muster::stores {

class BucketFiles {
 public:
  // Lists the objects below the prefix or, if there are none, takes the one object of that name. Uses the
  // access of AccessOfUser. Fails with kNotFound if there is nothing. `retrying` holds for Download too.
  static Result<BucketFiles> List(const std::string& url, const Environment& environment,
                                  Retrying retrying = {});

  [[nodiscard]] uint64_t bytes() const;
  // The file's name if the URL names one object. Otherwise empty.
  [[nodiscard]] const std::string& only_object() const { return only_object_; }
  // Changes whenever an object is added, removed or written.
  [[nodiscard]] std::string Version() const;
  // Writes all files below `dir`, which must not exist. Fails if an object has changed since it was listed.
  [[nodiscard]] Status Download(const std::string& dir, const trees::Meter& meter) const;

 private:
  BucketFiles(Bucket bucket, Retrying retrying)
      : bucket_(std::move(bucket)), retrying_(std::move(retrying)) {}

  Bucket bucket_;
  Retrying retrying_;
  std::string only_object_;
  // By relative path.
  std::map<std::string, ObjectPage::Object> files_;
};

}  // namespace muster::stores
