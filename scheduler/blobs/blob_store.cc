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
constexpr int kMaxMissing = 10'000;
constexpr size_t kMaxAnswerBytes = size_t{8} << 20;
// So that the list of what stays on a node can be stored even then.
constexpr uint64_t kSlackBytes = uint64_t{64} << 20;

uint64_t SizeOnDisk(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE : 0;
}

// One sync of the file system is cheaper than one for each of many small files.
Status WriteSynced(const std::string& dir, const std::map<std::string, const std::string*>& files) {
  constexpr size_t kFew = 16;
  for (const auto& [path, frame] : files) {
    MUSTER_ASSIGN(const Fd file, Open(path + ".new", O_WRONLY | O_CREAT | O_TRUNC));
    MUSTER_TRY(WriteAll(file.get(), *frame));
    const bool is_last = path == files.rbegin()->first;
    if (files.size() <= kFew ? fdatasync(file.get()) != 0 : is_last && syncfs(file.get()) != 0) {
      return SystemError("cannot sync " + dir);
    }
  }
  for (const auto& [path, frame] : files) {
    if (rename((path + ".new").c_str(), path.c_str()) != 0) return SystemError("cannot write " + path);
  }
  return SyncDir(dir);
}

}  // namespace

Status BlobStore::Prepare(const std::string& dir) {
  const std::string path = Resolve(dir, kFormatFile);
  MUSTER_TRY(MakeDirs(dir));
  if (!Exists(path)) return ReplaceFile(path, std::to_string(trees::kFormatVersion));
  MUSTER_ASSIGN(const std::string version, ReadFile(path, 1024));
  if (ParseDigits(Trim(version)) == trees::kFormatVersion) return {};
  return Error{ErrorCode::kFailed,
               Format("the blobs in {} have format {}, and this release reads format {}", dir,
                      Printable(Trim(version)), trees::kFormatVersion),
               "run the release that wrote them, or a newer one"};
}

std::string BlobStore::PathOf(const std::string& owner, const std::string& name) const {
  MUSTER_CHECK(!owner.empty() && owner[0] != '.' && owner.find('/') == std::string::npos);
  return Format("{}/{}/{}", settings_.dir, owner, name);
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
    const std::string path = PathOf(owner, trees::NameOf(content));
    if (!Exists(path) && files.emplace(path, &frame).second) bytes += frame.size();
  }
  if (files.empty()) return {};
  MUSTER_TRY(CheckRoom(owner, bytes, kSlackBytes));
  const std::string dir = PathOf(owner, "");
  if (!IsDirectory(dir)) {
    MUSTER_TRY(MakeDirs(dir));
    MUSTER_TRY(SyncDir(settings_.dir));
  }
  NoteGarbage(owner);
  Status written = WriteSynced(dir, files);
  for (const auto& [path, frame] : files) used_[owner] += SizeOnDisk(path);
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
    auto frame = ReadFile(PathOf(owner, *name), 2 * trees::kBlobBytes);
    if (!frame.ok() && frame.error().code == ErrorCode::kNotFound) {
      return Error{ErrorCode::kNotFound, "the scheduler does not have the blob " + *name,
                   "a newer checkpoint may have replaced it: try again"};
    }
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
  if (!trees::IsBlobName(tree)) return Invalid(Quoted(tree) + " is not the name of a tree");
  std::map<std::string, Pin>& pins = pins_[owner];
  if (pins.size() >= kMaxPins) MUSTER_TRY(Collect(owner));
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
      if (!seen.insert(entry.blobs(index)).second || Exists(PathOf(owner, entry.blobs(index)))) continue;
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
  MUSTER_ASSIGN(const pb::OfferTreeResponse offer, Offer(owner, tree));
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

Status BlobStore::CheckRoom(const std::string& owner, uint64_t bytes, uint64_t slack) {
  const auto is_over_quota = [&] { return used_.at(owner) + bytes > settings_.quota_bytes + slack; };
  const auto is_disk_full = [&] {
    const auto free = FreeBytes(settings_.dir);
    return free.ok() && *free < bytes + settings_.reserve_bytes * (slack > 0 ? 1 : 2);
  };
  if (!used_.contains(owner) || is_over_quota() || is_disk_full()) MUSTER_TRY(Collect(owner));
  if (is_over_quota()) {
    return Error{ErrorCode::kTooLarge,
                 Format("{} more do not fit in the quota of {}, of which {} uses {}", FormatBytes(bytes),
                        FormatBytes(settings_.quota_bytes), owner, FormatBytes(used_.at(owner))),
                 "free some with `muster rm`, or have blob_quota raised"};
  }
  if (is_disk_full()) {
    return Error{ErrorCode::kTooLarge, "the scheduler's disk has no room for " + FormatBytes(bytes),
                 "free some space, perhaps with `muster rm`"};
  }
  return {};
}

Result<std::set<std::string>> BlobStore::Needed(const std::string& owner) {
  std::erase_if(pins_[owner], [this](const auto& pin) {
    return pin.second.holders == 0 && pin.second.until < settings_.now();
  });
  MUSTER_ASSIGN(const std::vector<pb::TreeList> lists, settings_.trees_of(owner));
  std::set<std::string> roots;
  for (const pb::TreeList& list : lists) roots.insert(list.trees().begin(), list.trees().end());
  const std::set<std::string> stored = roots;
  for (const auto& [tree, pin] : pins_[owner]) roots.insert(tree);
  std::set<std::string> needed;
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
    // A failed read must not make a job's files look like garbage.
    if (!entries.ok() && entries.error().code != ErrorCode::kNotFound && stored.contains(tree)) {
      return entries.error();
    }
    if (!entries.ok()) continue;
    for (const auto& [path, entry] : *entries) {
      needed.insert(entry.blobs().begin(), entry.blobs().end());
      if (entry.list().empty() || needed.contains(entry.list())) continue;
      // A list's files are on a node, so only the list itself is needed.
      Trail list;
      const auto listed = Walk(owner, entry.list(), list);
      if (!listed.ok() && !IsMissing(listed) && stored.contains(tree)) return listed.error();
      needed.insert(list.names.begin(), list.names.end());
    }
  }
  return needed;
}

Status BlobStore::Collect(const std::string& owner) {
  MUSTER_ASSIGN(const std::set<std::string> needed, Needed(owner));
  const std::string dir = PathOf(owner, "");
  MUSTER_ASSIGN(const std::vector<std::string> names,
                IsDirectory(dir) ? ListDir(dir) : std::vector<std::string>());
  uint64_t& used = used_[owner] = 0;
  for (const std::string& name : names) {
    if (needed.contains(name) || unlink((dir + name).c_str()) != 0) used += SizeOnDisk(dir + name);
  }
  if (pins_[owner].empty()) untidy_.erase(owner);
  return {};
}

Status BlobStore::Collect() {
  Status status;
  for (const std::string& owner : std::set(untidy_)) {
    if (Status collected = Collect(owner); !collected.ok()) status = std::move(collected);
  }
  return status;
}

Status BlobStore::NoteAllOwners() {
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(settings_.dir));
  for (const std::string& name : names) {
    if (name[0] != '.') NoteGarbage(name);
  }
  return {};
}

}  // namespace muster::blobs
