#include "nodeagent/stage/env_seal.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "common/os/files.h"
#include "filetree/trees/tree.h"

namespace muster::stage {
namespace {

std::string SealPath(const std::string& dir) { return DirName(dir) + "/seal"; }

void DescribeFiles(const std::string& dir, size_t depth, std::string& lines) {
  std::vector<std::string> names = NamesIn(dir);
  std::ranges::sort(names);
  for (const std::string& name : names) {
    const std::string path = Resolve(dir, name);
    struct stat status{};
    if (name == "__pycache__" || lstat(path.c_str(), &status) != 0) continue;
    if (!S_ISDIR(status.st_mode))
      lines += Format("{} {} {}\n", path, status.st_size, NanosOf(status.st_mtim));
    if (S_ISDIR(status.st_mode) && depth < trees::kMaxDepth) DescribeFiles(path, depth + 1, lines);
  }
}

std::string HashOfListing(const std::string& dir) {
  std::string lines;
  DescribeFiles(dir, 0, lines);
  return trees::NameOf(lines);
}

}  // namespace

Seal CheckSeal(const std::string& dir) {
  const auto sealed = ReadFile(SealPath(dir), 1024);
  if (!sealed.ok()) return Seal::kAbsent;
  return *sealed == HashOfListing(dir) ? Seal::kIntact : Seal::kBroken;
}

Status WriteSeal(const std::string& dir) { return ReplaceFile(SealPath(dir), HashOfListing(dir)); }

void RemoveSeal(const std::string& dir) { unlink(SealPath(dir).c_str()); }

}  // namespace muster::stage
