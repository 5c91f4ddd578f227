#include "filetree/trees/links.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::trees {
namespace {

// Linux follows no more links than this in one path.
constexpr int kMaxLinkHops = 40;

// Resolves one link name by name, as a node will with the snapshot in the directory's place.
class LinkFollower {
 public:
  using Cause = DanglingLink::Cause;

  LinkFollower(const std::string& root, const Entries& entries, const std::vector<std::string>& shared_paths)
      : root_(root), entries_(entries), shared_paths_(shared_paths) {}

  std::optional<Cause> Check(const pb::FileEntry& link) {
    at_ = DirName(Resolve(root_, link.path()));
    if (const auto cause = Follow(link.target())) return cause;
    if (IsWithin(at_, root_)) return std::nullopt;
    if (!IsShared(at_)) return Cause::kOutside;
    return climbed_out_ && IsShared(root_) ? std::optional(Cause::kRelative) : std::nullopt;
  }

 private:
  [[nodiscard]] bool IsShared(const std::string& path) const {
    return std::ranges::any_of(shared_paths_, [&](const std::string& dir) { return IsWithin(path, dir); });
  }

  std::optional<Cause> Follow(const std::string& target) {
    if (++hops_ > kMaxLinkHops) return Cause::kNowhere;
    if (target.starts_with('/')) at_ = "/";
    for (const std::string_view name : Split(target, '/')) {
      if (at_file_) return Cause::kNowhere;
      if (name == "..") {
        climbed_out_ = climbed_out_ || at_ == root_;
        at_ = DirName(at_);
      } else if (!name.empty() && name != ".") {
        at_ = Resolve(at_, name);
        if (const auto cause = IsWithin(at_, root_) ? ArriveInside() : ArriveOutside()) return cause;
      }
    }
    return std::nullopt;
  }

  std::optional<Cause> ArriveInside() {
    if (at_ == root_) return std::nullopt;
    const auto found = entries_.find(at_.substr(root_ == "/" ? 1 : root_.size() + 1));
    if (found == entries_.end()) return Exists(at_) ? Cause::kLeftOut : Cause::kNowhere;
    at_file_ = found->second.kind() == pb::FileEntry::FILE;
    if (found->second.kind() != pb::FileEntry::LINK) return std::nullopt;
    at_ = DirName(at_);
    return Follow(found->second.target());
  }

  std::optional<Cause> ArriveOutside() {
    // The nodes have the directories above the snapshot and above each shared path.
    const auto is_below = [&](const std::string& dir) { return IsWithin(dir, at_); };
    if (is_below(root_) || std::ranges::any_of(shared_paths_, is_below)) return std::nullopt;
    if (!IsShared(at_)) return Cause::kOutside;
    std::error_code failure;
    const std::string target = std::filesystem::read_symlink(at_, failure);
    if (!failure) {
      at_ = DirName(at_);
      return Follow(target);
    }
    // A host that has not mounted the shared path cannot tell what is on it.
    const auto is_mounted = [&](const std::string& dir) { return IsWithin(at_, dir) && Exists(dir); };
    const bool is_missing =
        failure == std::errc::no_such_file_or_directory || failure == std::errc::not_a_directory;
    return is_missing && std::ranges::any_of(shared_paths_, is_mounted) ? std::optional(Cause::kNowhere)
                                                                        : std::nullopt;
  }

  const std::string& root_;
  const Entries& entries_;
  const std::vector<std::string>& shared_paths_;
  // The absolute path that has been reached.
  std::string at_;
  bool at_file_ = false;
  bool climbed_out_ = false;
  int hops_ = 0;
};

}  // namespace

std::vector<DanglingLink> FindDanglingLinks(const std::string& root, const Entries& entries,
                                            std::vector<std::string> shared_paths) {
  // A shared path may itself be a link, and is then shared under both names.
  for (const std::string& dir : std::vector(shared_paths)) {
    std::error_code failure;
    const auto real = std::filesystem::canonical(dir, failure);
    if (!failure) shared_paths.push_back(real.string());
  }
  std::vector<DanglingLink> links;
  for (const auto& [path, entry] : entries) {
    if (entry.kind() != pb::FileEntry::LINK) continue;
    const auto cause = LinkFollower(root, entries, shared_paths).Check(entry);
    if (cause) links.push_back({path, *cause});
  }
  return links;
}

}  // namespace muster::trees
