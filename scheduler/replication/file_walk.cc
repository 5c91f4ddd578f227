#include "scheduler/replication/file_walk.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/pki.h"
#include "common/os/files.h"
#include "filetree/trees/tree.h"
#include "scheduler/blobs/blob_files.h"
#include "scheduler/logs/writer.h"

namespace muster::replication {
namespace {

// With some small ones, it still fits in one message.
constexpr size_t kMaxFileBytes = size_t{11} << 20;

bool IsOwner(std::string_view name) { return !name.empty() && name[0] != '.' && name != "lost+found"; }

bool MayHoldMirrored(const std::vector<std::string_view>& parts) {
  if (parts.size() != 2) return parts.size() == 1;
  return parts[0] == "logs" ? ParseDigits(parts[1]).has_value()
                            : parts[0] == "blobs" && (IsOwner(parts[1]) || parts[1] == blobs::kCopySetsDir);
}

}  // namespace

bool IsMirrored(std::string_view path) {
  const std::vector<std::string_view> parts = Split(path, '/');
  if (path.find('\0') != std::string_view::npos) return false;
  if (parts.size() == 2)
    return parts[0] == "logs" ? MayHoldMirrored(parts)
                              : parts[0] == "blobs" && parts[1] == blobs::kStoresFile;
  if (parts.size() != 3 || !MayHoldMirrored({parts[0], parts[1]})) return false;
  if (parts[0] == "logs") return parts[2] == "metrics" || logs::StreamAt(path).has_value();
  return parts[1] == blobs::kCopySetsDir ? ParseDigits(parts[2]).has_value()
                                         : trees::IsBlobName(std::string(parts[2]));
}

bool ComesBefore(std::string_view path, std::string_view other) {
  return Split(path, '/') < Split(other, '/');
}

std::optional<pb::MirroredFile> ReadMirroredFile(const std::string& state_dir, const std::string& path) {
  pb::MirroredFile file;
  file.set_path(path);
  std::error_code is_no_link;
  const std::string link = std::filesystem::read_symlink(Resolve(state_dir, path), is_no_link);
  if (!is_no_link) {
    file.set_link(link);
    return file;
  }
  auto data = ReadFile(Resolve(state_dir, path), kMaxFileBytes);
  if (data.ok()) file.set_data(std::move(*data));
  // A stub that has just taken the file's place looks like nothing at all, and its writer copies it.
  const bool is_gone = IsMissing(data) && !std::filesystem::is_symlink(Resolve(state_dir, path), is_no_link);
  return data.ok() || is_gone ? std::optional(std::move(file)) : std::nullopt;
}

std::optional<pb::MirroredFile> FileWalk::Next() {
  while (!pending_.empty()) {
    const std::string path = std::move(pending_.back());
    pending_.pop_back();
    if (MayHoldMirrored(Split(path, '/'))) {
      const std::vector<std::string> names = NamesIn(Resolve(state_dir_, path));
      for (const std::string& name : std::views::reverse(names))
        pending_.push_back(Format("{}/{}", path, name));
      continue;
    }
    struct stat status{};
    if (!IsMirrored(path) || lstat(Resolve(state_dir_, path).c_str(), &status) != 0) continue;
    pb::MirroredFile listed;
    listed.set_path(path);
    listed.set_version(status.st_size);
    if (S_ISREG(status.st_mode) && (path.ends_with(".log") || trees::IsBlobName(BaseName(path))))
      return listed;
    const std::optional<pb::MirroredFile> file = ReadMirroredFile(state_dir_, path);
    if (!file) continue;
    if (file->has_link()) listed.set_link(file->link());
    listed.set_version(
        std::strtoull(net::Sha256(file->data() + file->link()).substr(0, 16).c_str(), nullptr, 16));
    return listed;
  }
  return std::nullopt;
}

}  // namespace muster::replication
