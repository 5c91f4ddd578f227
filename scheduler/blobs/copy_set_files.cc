#include "scheduler/blobs/copy_set_files.h"

#include <unistd.h>

#include <climits>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/checksum.h"
#include "common/os/files.h"
#include "scheduler/blobs/blob_files.h"

namespace muster::blobs {
namespace {

std::string PathOfCopySet(const std::string& dir, uint64_t id) {
  return Format("{}/{}/{}", dir, kCopySetsDir, id);
}

}  // namespace

Status WriteCopySet(const std::string& dir, const pb::CopySet& set, Mirror& mirror) {
  MUSTER_TRY(MakeDirs(Resolve(dir, kCopySetsDir)));
  const std::string path = PathOfCopySet(dir, set.id());
  return mirror.Change({path}, [&] { return ReplaceFile(path, WithChecksum(set.SerializeAsString())); });
}

void DeleteCopySet(const std::string& dir, uint64_t id, Mirror& mirror) {
  unlink(PathOfCopySet(dir, id).c_str());
  mirror.Copy({PathOfCopySet(dir, id)});
}

std::vector<pb::CopySet> ReadCopySets(const std::string& dir) {
  std::vector<pb::CopySet> sets;
  for (const std::string& name : NamesIn(Resolve(dir, kCopySetsDir))) {
    const std::optional<uint64_t> id = ParseDigits(name);
    if (!id) continue;
    const auto bytes = ReadFile(PathOfCopySet(dir, *id), INT_MAX);
    pb::CopySet& set = sets.emplace_back();
    if (const auto content = bytes.ok() ? CheckedContent(*bytes) : std::nullopt)
      set.ParseFromString(std::string(*content));
    set.set_id(*id);
  }
  return sets;
}

}  // namespace muster::blobs
