#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "common/os/files.h"

namespace muster {

class TempDir {
 public:
  TempDir() { MUSTER_CHECK(mkdtemp(path_.data()) != nullptr); }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() { EXPECT_TRUE(RemoveTree(path_).ok()); }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_ = testing::TempDir() + "muster-test-XXXXXX";
};

// "ok", or the error with its hint.
inline std::string Outcome(const auto& result) { return result.ok() ? "ok" : result.error().Line(); }

}  // namespace muster
