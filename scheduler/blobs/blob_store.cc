#include "scheduler/blobs/blob_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::blobs {
namespace {

constexpr const char* kFormatFile = ".format";
constexpr Millis kPinTime = std::chrono::hours(1);
constexpr size_t kMaxPins = 10'000;
// Of the lists of files in an owner's unfinished uploads, which each collection reads.
constexpr uint64_t kMaxPinnedListBytes = uint64_t{256} << 20;
// Unneeded blobs go to the first of these, from there to the second, and are then deleted.
constexpr const char* kUnused = ".unused";
constexpr const char* kExpiring = ".expiring";
constexpr uint64_t kCollectionsPerStage = 12;
// Holds all that an owner had when one of the owner's trees became unreadable, for as long as any is.
constexpr const char* kUntilRepaired = ".until-repaired";
constexpr uint64_t kCheckedBytesPerOffer = uint64_t{512} << 20;
constexpr int kMaxMissing = 10'000;
constexpr size_t kMaxAnswerBytes = size_t{8} << 20;
// So that the list of what stays on a node can be stored even then.
constexpr uint64_t kSlackBytes = uint64_t{64} << 20;
// For the same reason, a write up to this size may use most of the disk's reserve.
constexpr uint64_t kSmallWriteBytes = uint64_t{1} << 20;

uint64_t SizeOnDisk(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE : 0;
}

}  // namespace

Status BlobStore::Prepare(const std::string& dir) {
  const std::string path = Resolve(dir, kFormatFile);
  MUSTER_TRY(MakeDirs(dir));
  if (!Exists(path)) return ReplaceFile(path, std::to_string(trees::kFormatVersion));
  MUSTER_ASSIGN(const std::string version, ReadFile(path, 1024));
  if (ParseDigits(Trim(version)) == trees::kFormatVersion) return {};
  return Error{
      ErrorCode::kFailed,
      Format("the blobs in {} have format {}, and this release reads format {}", dir,
             Printable(Trim(version)), trees::kFormatVersion),
      Format("run the release that wrote them, or a newer one; if {} is only damaged, delete it", path)};
}

Status BlobStore::Put(const std::string& owner, const std::vector<std::string>& frames) {
  std::map<std::string, const std::string*> files;
  uint64_t bytes = 0;
  uint64_t content_bytes = 0;
  for (const std::string& frame : frames) {
    MUSTER_ASSIGN(const std::string content, trees::Decompress(frame));
    content_bytes += content.size();
    if (content_bytes > trees::kMaxBatchContent || frames.size() > trees::kMaxBatchBlobs) {
      return Error{ErrorCode::kTooLarge, "one request has at most 1,000 blobs, of 64 MiB in all"};
    }
    const std::string name = trees::NameOf(content);
    if (!files_.IsIntact(owner, name) && files.emplace(name, &frame).second) bytes += frame.size();
  }
  if (files.empty()) return {};
  MUSTER_TRY(CheckRoom(owner, bytes, kSlackBytes));
  NoteGarbage(owner);
  Status written = files_.Write(owner, files);
  for (const auto& [name, frame] : files) used_[owner] += SizeOnDisk(files_.PathOf(owner, name));
  return written;
}

Result<pb::GetBlobsResponse> BlobStore::Get(const std::string& owner,
                                            const std::vector<std::string>& names) const {
  if (names.size() > trees::kMaxBatchBlobs || !std::ranges::all_of(names, trees::IsBlobName)) {
    return Invalid("name at most 1,000 blobs, each by its SHA-256");
  }
  pb::GetBlobsResponse response;
  size_t bytes = 0;
  for (auto name = names.begin(); name != names.end() && bytes < kMaxAnswerBytes; ++name) {
    auto frame = files_.Read(owner, *name);
    // The next request begins with it, so that its error concerns one file.
    if (!frame.ok() && !response.blobs().empty()) break;
    MUSTER_TRY(frame);
    bytes += frame->size();
    response.add_blobs(std::move(*frame));
  }
  return response;
}

Result<trees::Entries> BlobStore::Walk(const std::string& owner, const std::string& tree,
                                       Trail& trail) const {
  if (tree.empty()) return trees::Entries();
  return trees::Decode(tree, [&](const std::string& name) -> Result<std::string> {
    trail.names.push_back(name);
    MUSTER_ASSIGN(const pb::GetBlobsResponse got, Get(owner, {name}));
    auto content = trees::Decompress(got.blobs(0), name);
    if (content.ok()) trail.bytes += content->size();
    return content;
  });
}

Result<trees::Entries> BlobStore::Read(const std::string& owner, const std::string& tree) const {
  Trail trail;
  return Walk(owner, tree, trail);
}

Result<pb::OfferTreeResponse> BlobStore::Offer(const std::string& owner, const std::string& tree) {
  return FindMissing(owner, tree, kCheckedBytesPerOffer);
}

Result<pb::OfferTreeResponse> BlobStore::FindMissing(const std::string& owner, const std::string& tree,
                                                     uint64_t checked_bytes) {
  if (!trees::IsBlobName(tree)) return Invalid(Quoted(tree) + " is not the name of a tree");
  std::map<std::string, Pin>& pins = pins_[owner];
  if (pins.size() >= kMaxPins) MUSTER_TRY(Collect(owner, kUnused));
  if (pins.size() >= kMaxPins) {
    return Error{ErrorCode::kConflict, Format("{} has {} uploads under way", owner, kMaxPins),
                 "wait an hour"};
  }
  pins[tree].until = settings_.now() + kPinTime;
  pb::OfferTreeResponse response;
  Trail trail;
  const auto entries = Walk(owner, tree, trail);
  if (IsMissing(entries)) {
    response.add_missing(trail.names.back());
    return response;
  }
  if (!entries.ok()) {
    pins[tree].until = {};
    return entries.error();
  }
  std::set<std::string_view> seen;
  for (const auto& [path, entry] : *entries) {
    for (int index = 0; index < entry.blobs_size() && !entry.has_kept(); ++index) {
      const std::string& name = entry.blobs(index);
      if (!seen.insert(name).second) continue;
      if (checked_bytes > 0 ? files_.IsIntact(owner, name) : files_.Has(owner, name)) {
        checked_bytes -= std::min(checked_bytes, trees::BlobSize(entry, index));
        continue;
      }
      if (response.missing_size() < kMaxMissing) response.add_missing(entry.blobs(index));
      response.set_missing_bytes(response.missing_bytes() + trees::BlobSize(entry, index));
    }
  }
  const Status room = response.missing().empty() ? Status() : CheckRoom(owner, response.missing_bytes(), 0);
  if (room.ok()) return response;
  pins[tree].until = {};
  return room.error();
}

void BlobStore::Withdraw(const std::string& owner, const std::string& tree) {
  if (const auto pin = pins_[owner].find(tree); pin != pins_[owner].end()) pin->second.until = {};
}

Status BlobStore::Hold(const std::string& owner, const std::string& tree) {
  MUSTER_ASSIGN(const pb::OfferTreeResponse offer, FindMissing(owner, tree, 0));
  if (!offer.missing().empty()) {
    return Error{ErrorCode::kNotFound, "the scheduler lacks some of the tree " + tree, "send it again"};
  }
  ++pins_[owner][tree].holders;
  return {};
}

Result<std::string> BlobStore::Write(const std::string& owner, const trees::Entries& entries) {
  MUSTER_ASSIGN(const trees::Encoded tree, trees::Encode(entries));
  std::vector<std::string> frames;
  frames.reserve(tree.blobs.size());
  for (const auto& [name, content] : tree.blobs) frames.push_back(trees::Compress(content));
  MUSTER_TRY(Put(owner, frames));
  ++pins_[owner][tree.name].holders;
  return tree.name;
}

void BlobStore::Release(const std::string& owner, const std::string& tree) {
  std::map<std::string, Pin>& pins = pins_[owner];
  if (const auto pin = pins.find(tree); pin != pins.end() && --pin->second.holders <= 0) pins.erase(pin);
}

bool BlobStore::HasRoom(const std::string& owner, uint64_t bytes) const {
  return used_.contains(owner) && used_.at(owner) + bytes <= settings_.quota_bytes &&
         !HasLessThan(bytes + 2 * settings_.reserve_bytes);
}

Status BlobStore::CheckRoom(const std::string& owner, uint64_t bytes, uint64_t slack) {
  const auto is_over_quota = [&] { return used_.at(owner) + bytes > settings_.quota_bytes + slack; };
  const auto is_disk_full = [&] {
    const uint64_t reserve = settings_.reserve_bytes;
    return HasLessThan(bytes + (slack == 0 ? 2 * reserve : bytes > kSmallWriteBytes ? reserve : reserve / 8));
  };
  if (!used_.contains(owner) || is_over_quota() || is_disk_full()) MUSTER_TRY(Collect(owner, kUnused));
  if (is_disk_full()) MUSTER_TRY(DeleteUnused());
  if (is_over_quota()) {
    return Error{ErrorCode::kTooLarge,
                 Format("{} more do not fit in the quota of {}, of which {} uses {}", FormatBytes(bytes),
                        FormatBytes(settings_.quota_bytes), owner, FormatBytes(used_.at(owner))),
                 "free some with `muster rm`, or have blob_quota raised"};
  }
  if (is_disk_full()) {
    return Error{ErrorCode::kTooLarge,
                 Format("the scheduler's disk has no room for {}, as files leave {} free", FormatBytes(bytes),
                        FormatBytes(2 * settings_.reserve_bytes)),
                 "free some space, perhaps with `muster rm`"};
  }
  return {};
}

bool BlobStore::HasLessThan(uint64_t bytes) const {
  const auto free = FreeBytes(settings_.dir);
  return free.ok() && *free < bytes;
}

Result<BlobStore::Needs> BlobStore::Needed(const std::string& owner) {
  std::erase_if(pins_[owner], [this](const auto& pin) {
    return pin.second.holders == 0 && pin.second.until < settings_.now();
  });
  MUSTER_ASSIGN(const std::vector<pb::TreeList> lists, settings_.trees_of(owner));
  std::set<std::string> roots;
  for (const pb::TreeList& list : lists) roots.insert(list.trees().begin(), list.trees().end());
  const std::set<std::string> stored = roots;
  for (const auto& [tree, pin] : pins_[owner]) roots.insert(tree);
  Needs needs;
  std::set<std::string>& needed = needs.blobs;
  uint64_t pinned_bytes = 0;
  for (const std::string& tree : roots) {
    const bool is_upload = !stored.contains(tree) && pins_[owner].at(tree).holders == 0;
    if (is_upload && pinned_bytes > kMaxPinnedListBytes) {
      pins_[owner].erase(tree);
      continue;
    }
    Trail trail;
    const auto entries = Walk(owner, tree, trail);
    needed.insert(trail.names.begin(), trail.names.end());
    if (is_upload) pinned_bytes += trail.bytes;
    if (!entries.ok() && stored.contains(tree)) needs.damaged_trees.push_back(tree);
    if (!entries.ok()) continue;
    for (const auto& [path, entry] : *entries) {
      needed.insert(entry.blobs().begin(), entry.blobs().end());
      if (entry.list().empty() || needed.contains(entry.list())) continue;
      // A list's files are on a node, so only the list itself is needed.
      Trail list;
      const auto listed = Walk(owner, entry.list(), list);
      if (!listed.ok() && stored.contains(tree)) needs.damaged_trees.push_back(entry.list());
      needed.insert(list.names.begin(), list.names.end());
    }
  }
  return needs;
}

Result<size_t> BlobStore::Collect(const std::string& owner, const std::string& place) {
  MUSTER_ASSIGN(const Needs needs, Needed(owner));
  MUSTER_ASSIGN(std::vector<std::string> unneeded, files_.Names(owner));
  std::erase_if(unneeded, [&](const std::string& name) { return needs.blobs.contains(name); });
  uint64_t& used = used_[owner] = 0;
  for (const std::string& name : needs.blobs)
    used += files_.Has(owner, name) ? SizeOnDisk(files_.PathOf(owner, name)) : 0;
  if (freezes_ > 0) return size_t{0};
  for (const std::string& tree : needs.damaged_trees) MUSTER_TRY(files_.KeepAll(owner, kUntilRepaired, tree));
  // What the repaired trees need has come back above.
  if (needs.damaged_trees.empty()) MUSTER_TRY(files_.Clear(kUntilRepaired, owner));
  MUSTER_TRY(files_.SetAside(owner, unneeded, place));
  if (pins_[owner].empty() && needs.damaged_trees.empty()) untidy_.erase(owner);
  return unneeded.size();
}

Status BlobStore::DeleteUnused() {
  MUSTER_TRY(files_.Clear(kExpiring));
  return files_.Clear(kUnused);
}

Status BlobStore::Collect() {
  constexpr uint64_t kAmpleReserves = 16;
  Status status;
  files_.ForgetChecks();
  for (const std::string& owner : std::set(untidy_)) {
    if (const auto collected = Collect(owner, kUnused); !collected.ok()) status = collected.error();
  }
  if (HasLessThan(kAmpleReserves * settings_.reserve_bytes)) MUSTER_TRY(DeleteUnused());
  if (++collections_ % kCollectionsPerStage == 0) MUSTER_TRY(files_.Replace(kExpiring, kUnused));
  return status;
}

Result<size_t> BlobStore::KeepUnneededIn(const std::string& place) {
  MUSTER_ASSIGN(const std::vector<std::string> owners, files_.Owners());
  size_t count = 0;
  for (const std::string& owner : owners) {
    MUSTER_ASSIGN(const size_t moved, Collect(owner, place));
    count += moved;
  }
  return count;
}

Status BlobStore::NoteAllOwners() {
  MUSTER_ASSIGN(const std::vector<std::string> owners, files_.Owners());
  untidy_.insert(owners.begin(), owners.end());
  return {};
}

}  // namespace muster::blobs
