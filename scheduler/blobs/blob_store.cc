#include "scheduler/blobs/blob_store.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "scheduler/blobs/copy_set_files.h"

namespace muster::blobs {
namespace {

constexpr const char* kFormatFile = ".format";
constexpr uint64_t kCollectionsPerStage = 12;
constexpr uint64_t kCheckedBytesPerOffer = uint64_t{512} << 20;
// Each offer goes through the whole tree, so there should be few. But each also renews the upload's pin.
constexpr int kMaxMissing = 100'000;
constexpr uint64_t kMaxMissingBytes = uint64_t{20} << 30;
constexpr size_t kMaxAnswerBytes = size_t{8} << 20;
constexpr uint64_t kCachedBytes = uint64_t{2} << 30;
// So that the list of what stays on a node can be stored even then.
constexpr uint64_t kSlackBytes = uint64_t{64} << 20;
// For the same reason, a write up to this size may use most of the disk's reserve.
constexpr uint64_t kSmallWriteBytes = uint64_t{1} << 20;

using Frames = std::map<std::string, const std::string*>;

Result<Frames> ByName(const std::vector<std::string>& frames) {
  Frames named;
  uint64_t content_bytes = 0;
  for (const std::string& frame : frames) {
    MUSTER_ASSIGN(const std::string content, trees::Decompress(frame));
    content_bytes += content.size();
    if (content_bytes > trees::kMaxBatchContent || frames.size() > trees::kMaxBatchBlobs)
      return Error{ErrorCode::kTooLarge, "one request has at most 1,000 blobs, of 64 MiB in all"};
    named.emplace(trees::NameOf(content), &frame);
  }
  return named;
}

uint64_t SizeOfAll(const Frames& frames) {
  uint64_t bytes = 0;
  for (const auto& [name, frame] : frames) bytes += frame->size();
  return bytes;
}

bool IsOnNodes(const std::optional<Stub>& stub) { return stub && stub->is_on_nodes(); }

}  // namespace

Status BlobStore::Prepare(const std::string& dir) {
  const std::string path = Resolve(dir, kFormatFile);
  MUSTER_TRY(MakeDirs(dir));
  MUSTER_ASSIGN(const std::string text, Exists(path) ? ReadFile(path, 1024) : std::string("1"));
  const uint64_t version = ParseDigits(Trim(text)).value_or(0);
  if (version == 0 || version > kDirVersion) {
    return Error{
        ErrorCode::kFailed,
        Format("the blobs in {} have format {}, and this release reads format {}", dir, Printable(Trim(text)),
               kDirVersion),
        Format("run the release that wrote them, or a newer one; if {} is only damaged, delete it", path)};
  }
  if (version < kDirVersion) MUSTER_TRY(ReplaceFile(path, std::to_string(kDirVersion)));
  return BlobFiles::DropDrafts(dir);
}

BlobStore::BlobStore(Settings settings)
    : settings_(std::move(settings)),
      stores_(settings_.dir, settings_.file_store),
      cache_(settings_.dir + "-cache", kCachedBytes),
      files_(settings_.dir, std::bind_front(&BlobStore::FetchElsewhere, this), *settings_.mirror),
      mover_(files_, stores_, cache_) {
  files_.OnReturn(
      [this](const std::string& owner, const std::string& name) { CollectorOf(owner).NoteWritten(name, 0); });
}

Collector& BlobStore::CollectorOf(const std::string& owner) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = collectors_.find(owner); found != collectors_.end()) return found->second;
  return collectors_
      .try_emplace(
          owner, owner,
          Collector::Surroundings{files_, [this, owner] { return settings_.trees_of(owner); },
                                  [this, owner](const std::string& name) { mover_.Consider(owner, name); },
                                  settings_.now})
      .first->second;
}

std::set<std::string> BlobStore::Owners() const {
  std::set<std::string> owners;
  if (const auto listed = files_.Owners(); listed.ok()) owners.insert(listed->begin(), listed->end());
  const std::scoped_lock lock(mutex_);
  for (const auto& [owner, collector] : collectors_) owners.insert(owner);
  return owners;
}

Result<std::string> BlobStore::FetchElsewhere(const std::string& owner, const std::string& name,
                                              const Stub& stub) const {
  if (!stub.is_on_nodes()) return stores_.Read(owner, name, stub);
  if (!settings_.recall) return Error{ErrorCode::kUnavailable, "nodes have it"};
  MUSTER_TRY(settings_.recall(stub.tag, {name}));
  // The caller looks again, and finds the blob in the stub's place.
  return Error{ErrorCode::kUnavailable, "its nodes have not sent it"};
}

bool BlobStore::IsThere(const BlobFiles::Found& found) const {
  const std::scoped_lock lock(mutex_);
  return found.version != 0 && !found.is_known_damaged &&
         (!IsOnNodes(found.stub) || live_sets_.contains(found.stub.value_or(Stub()).tag));
}

bool BlobStore::Has(const std::string& owner, const std::string& name) const {
  return IsThere(files_.Find(owner, name));
}

Status BlobStore::WriteFrames(const std::string& owner, const Frames& frames) {
  Status written = files_.Write(owner, frames);
  for (const auto& [name, frame] : frames)
    CollectorOf(owner).NoteWritten(name, files_.Find(owner, name).bytes);
  return written;
}

Status BlobStore::Put(const std::string& owner, const std::vector<std::string>& frames) {
  MUSTER_ASSIGN(Frames named, ByName(frames));
  std::erase_if(named, [&](const auto& each) {
    const BlobFiles::Found found = files_.Find(owner, each.first);
    return found.stub ? !found.stub->is_on_nodes() && IsThere(found) : files_.IsIntact(owner, each.first);
  });
  if (named.empty()) return {};
  MUSTER_TRY(CheckRoom(owner, SizeOfAll(named), kSlackBytes));
  return WriteFrames(owner, named);
}

bool BlobStore::AreHere(const std::string& owner, const std::vector<std::string>& names) const {
  uint64_t bytes = 0;
  for (auto name = names.begin(); name != names.end() && trees::IsBlobName(*name) && bytes < kMaxAnswerBytes;
       ++name) {
    const BlobFiles::Found found = files_.Find(owner, *name);
    if (found.stub && !Exists(cache_.PathOf(owner, *name))) return false;
    bytes += found.bytes;
  }
  return true;
}

Result<pb::GetBlobsResponse> BlobStore::Get(const std::string& owner,
                                            const std::vector<std::string>& names) const {
  constexpr size_t kReadsAtOnce = 16;
  if (names.size() > trees::kMaxBatchBlobs || !std::ranges::all_of(names, trees::IsBlobName))
    return Invalid("name at most 1,000 blobs, each by its SHA-256");
  std::vector<bool> is_elsewhere;
  std::map<uint64_t, std::vector<std::string>> on_nodes;
  for (uint64_t bytes = 0; is_elsewhere.size() < names.size() && bytes < kMaxAnswerBytes;) {
    const std::string& name = names[is_elsewhere.size()];
    const BlobFiles::Found found = files_.Find(owner, name);
    if (found.stub && found.stub->is_on_nodes()) on_nodes[found.stub->tag].push_back(name);
    is_elsewhere.push_back(found.stub.has_value());
    bytes += found.bytes;
  }
  // Each that stays behind is asked for again, and gives its own error.
  for (const auto& [set, of_set] : on_nodes) {
    if (settings_.recall && of_set.size() > 1) (void)settings_.recall(set, of_set);
  }
  std::vector<Result<std::string>> frames(is_elsewhere.size(), Error{});
  (void)ParallelFor(frames.size(), std::ranges::count(is_elsewhere, true) > 1 ? kReadsAtOnce : 1,
                    [&](size_t at) -> Status {
                      if (is_elsewhere[at]) frames[at] = cache_.Read(owner, names[at]);
                      if (frames[at].ok() && trees::Decompress(*frames[at], names[at]).ok()) return {};
                      MUSTER_TRY(frames[at] = files_.Read(owner, names[at]));
                      return {};
                    });
  if (!frames.empty()) MUSTER_TRY(frames[0]);
  pb::GetBlobsResponse response;
  // The next request begins with one that has failed, so that its error concerns one file.
  for (size_t at = 0; at < frames.size() && frames[at].ok(); ++at) response.add_blobs(std::move(*frames[at]));
  return response;
}

Result<std::string> BlobStore::ReadContent(const std::string& owner, const std::string& name) const {
  MUSTER_ASSIGN(const pb::GetBlobsResponse got, Get(owner, {name}));
  return trees::Decompress(got.blobs(0), name);
}

Result<trees::Entries> BlobStore::Read(const std::string& owner, const std::string& tree) const {
  if (tree.empty()) return trees::Entries();
  return trees::Decode(tree, [&](const std::string& name) { return ReadContent(owner, name); });
}

Result<pb::OfferTreeResponse> BlobStore::Offer(const std::string& owner, const std::string& tree) {
  return FindMissing(owner, tree, kCheckedBytesPerOffer);
}

Result<pb::OfferTreeResponse> BlobStore::FindMissing(const std::string& owner, const std::string& tree,
                                                     uint64_t checked_bytes) {
  if (!trees::IsBlobName(tree)) return Invalid(Quoted(tree) + " is not the name of a tree");
  Collector& collector = CollectorOf(owner);
  MUSTER_TRY(collector.PinUpload(tree, 0));
  pb::OfferTreeResponse response;
  std::string last_read;
  uint64_t list_bytes = 0;
  const auto entries = trees::Decode(tree, [&](const std::string& name) {
    auto content = ReadContent(owner, last_read = name);
    if (content.ok()) list_bytes += content->size();
    return content;
  });
  if (IsMissing(entries)) {
    response.add_missing(last_read);
    return response;
  }
  if (!entries.ok()) {
    collector.EndUpload(tree);
    return entries.error();
  }
  MUSTER_TRY(collector.PinUpload(tree, list_bytes));
  std::set<std::string_view> seen;
  for (const auto& [path, entry] : *entries) {
    for (int index = 0; index < entry.blobs_size() && !entry.has_kept(); ++index) {
      const std::string& name = entry.blobs(index);
      if (!seen.insert(name).second) continue;
      const BlobFiles::Found found = files_.Find(owner, name);
      if (IsThere(found) && (checked_bytes == 0 || found.stub || files_.IsIntact(owner, name))) {
        checked_bytes -= std::min(checked_bytes, trees::BlobSize(entry, index));
        continue;
      }
      if (response.missing_size() < kMaxMissing && response.missing_bytes() < kMaxMissingBytes)
        response.add_missing(name);
      response.set_missing_bytes(response.missing_bytes() + trees::BlobSize(entry, index));
    }
  }
  const Status room = response.missing().empty() ? Status() : CheckRoom(owner, response.missing_bytes(), 0);
  if (room.ok()) return response;
  if (room.error().code != ErrorCode::kUnavailable) collector.EndUpload(tree);
  return room.error();
}

Status BlobStore::Hold(const std::string& owner, const std::string& tree) {
  MUSTER_ASSIGN(const pb::OfferTreeResponse offer, FindMissing(owner, tree, 0));
  if (!offer.missing().empty())
    return Error{ErrorCode::kNotFound, "the scheduler lacks some of the tree " + tree, "send it again"};
  CollectorOf(owner).Hold(tree);
  settings_.mirror->AwaitChanges();
  return {};
}

Result<std::string> BlobStore::Write(const std::string& owner, const trees::Encoded& tree) {
  CollectorOf(owner).Hold(tree.name);
  std::vector<std::string> frames;
  for (auto blob = tree.blobs.begin(); blob != tree.blobs.end();) {
    frames.push_back(trees::Compress(blob++->second));
    if (blob != tree.blobs.end() && frames.size() < trees::kMaxBatchContent / trees::kBlobBytes) continue;
    if (const Status put = Put(owner, std::exchange(frames, {})); !put.ok()) {
      CollectorOf(owner).Release(tree.name);
      return put.error();
    }
  }
  settings_.mirror->AwaitChanges();
  return tree.name;
}

Status BlobStore::AddCopySet(const pb::CopySet& set) {
  MUSTER_TRY(CheckRoom(set.owner(), BytesOf(set), kSlackBytes));
  MUSTER_TRY(WriteCopySet(settings_.dir, set, *settings_.mirror));
  std::map<std::string, Stub> stubs;
  for (int index = 0; index < set.names_size(); ++index) {
    if (!Has(set.owner(), set.names(index))) stubs[set.names(index)] = {"", set.id(), set.sizes(index)};
  }
  SetCanBeHad(set, true);
  NoteProgress();
  Status written = files_.WriteStubs(set.owner(), stubs);
  for (const auto& [name, stub] : stubs) CollectorOf(set.owner()).NoteWritten(name, stub.bytes);
  return written;
}

std::vector<pb::CopySet> BlobStore::LoadCopySets() {
  std::vector<pb::CopySet> sets = ReadCopySets(settings_.dir);
  for (pb::CopySet& set : sets) {
    // The stubs tell what a damaged file had, and the nodes say what they keep.
    for (const std::string& owner : set.owner().empty() ? Owners() : std::set<std::string>()) {
      for (const std::string& name : NamesIn(files_.PathOf(owner, ""))) {
        const std::optional<Stub> stub = files_.StubOf(owner, name);
        if (!stub || !stub->is_on_nodes() || stub->tag != set.id()) continue;
        set.set_owner(owner);
        set.add_names(name);
        set.add_sizes(static_cast<uint32_t>(stub->bytes));
      }
    }
    if (set.owner().empty()) DeleteCopySet(settings_.dir, set.id(), *settings_.mirror);
    SetCanBeHad(set, !set.owner().empty());
  }
  std::erase_if(sets, [](const pb::CopySet& set) { return set.owner().empty(); });
  return sets;
}

void BlobStore::SetCanBeHad(const pb::CopySet& set, bool can_be_had) {
  const std::scoped_lock lock(mutex_);
  can_be_had ? (void)live_sets_.emplace(set.id(), set.owner()) : (void)live_sets_.erase(set.id());
}

Result<std::map<uint64_t, BlobStore::Sizes>> BlobStore::Undrained(const std::string& owner,
                                                                  const std::vector<pb::CopySet>& sets) {
  std::map<uint64_t, Sizes> undrained;
  const auto look = [&](const pb::CopySet& set) {
    for (const std::string& name : set.names()) {
      const std::optional<Stub> stub = files_.StubOf(owner, name);
      if (stub && stub->is_on_nodes() && stub->tag == set.id()) undrained[set.id()][name] = stub->bytes;
    }
    return undrained.contains(set.id());
  };
  MUSTER_TRY(CollectOwner(owner, [&] {
    for (const pb::CopySet& set : sets) {
      if (look(set)) continue;
      // An upload may have brought a stub back just now, and count on it.
      SetCanBeHad(set, false);
      if (look(set)) {
        SetCanBeHad(set, true);
        continue;
      }
      // What has taken the stubs' places must be on the standbys before the nodes let go.
      settings_.mirror->AwaitChanges();
      DeleteCopySet(settings_.dir, set.id(), *settings_.mirror);
    }
  }));
  return undrained;
}

Status BlobStore::TakeDrained(const std::string& owner, const std::vector<std::string>& frames) {
  MUSTER_ASSIGN(Frames named, ByName(frames));
  std::erase_if(named, [&](const auto& each) { return !IsOnNodes(files_.Find(owner, each.first).stub); });
  if (named.empty()) return {};
  MUSTER_TRY(CheckDisk(SizeOfAll(named), settings_.reserve_bytes));
  MUSTER_TRY(files_.Write(owner, named));
  for (const auto& [name, frame] : named) CollectorOf(owner).NoteWritten(name, 0);
  NoteProgress();
  return {};
}

// Also where the blob has come by another way meanwhile, or nothing would ever delete the object.
Status BlobStore::NoteDrained(const std::string& owner, const std::map<std::string, Stub>& stubs) {
  MUSTER_TRY(files_.WriteStubs(owner, stubs));
  for (const auto& [name, stub] : stubs) CollectorOf(owner).NoteWritten(name, 0);
  NoteProgress();
  return {};
}

void BlobStore::NoteProgress() {
  const std::scoped_lock lock(mutex_);
  progress_at_ = settings_.now();
}

bool BlobStore::IsMakingRoom(const std::string& owner) const {
  constexpr Millis kLately = std::chrono::seconds(30);
  const std::scoped_lock lock(mutex_);
  return progress_at_ && settings_.now() < *progress_at_ + kLately &&
         (owner.empty() ||
          std::ranges::any_of(live_sets_, [&](const auto& each) { return each.second == owner; }));
}

bool BlobStore::HasRoom(const std::string& owner, uint64_t bytes) const {
  const std::optional<uint64_t> used = CollectorOf(owner).used_bytes();
  return used && *used + bytes <= settings_.quota_bytes && !HasLessThan(bytes + 2 * settings_.reserve_bytes);
}

Status BlobStore::CheckRoom(const std::string& owner, uint64_t bytes, uint64_t slack) {
  Collector& collector = CollectorOf(owner);
  const auto used = [&] { return collector.used_bytes().value_or(0); };
  const auto is_over_quota = [&] { return used() + bytes > settings_.quota_bytes + slack; };
  // A first count of many jobs takes seconds, for which a small upload does not wait.
  const bool needs_count = !collector.used_bytes() && (!collector.is_counting() || bytes > kSlackBytes);
  if (needs_count || is_over_quota()) MUSTER_TRY(CollectOwner(owner));
  if (is_over_quota()) {
    return Error{IsMakingRoom(owner) ? ErrorCode::kUnavailable : ErrorCode::kTooLarge,
                 Format("{} more do not fit in the quota of {}, of which {} uses {}", FormatBytes(bytes),
                        FormatBytes(settings_.quota_bytes), owner, FormatBytes(used())),
                 "free some with `muster rm` or `muster data rm`, or have blob_quota raised"};
  }
  const uint64_t reserve = settings_.reserve_bytes;
  // On their way to another store, blobs only pass through the disk.
  const uint64_t on_disk = stores_.wanted().url().empty() ? bytes : std::min(bytes, kSlackBytes);
  return CheckDisk(on_disk, slack == 0 ? 2 * reserve : bytes > kSmallWriteBytes ? reserve : reserve / 8);
}

Status BlobStore::CheckDisk(uint64_t bytes, uint64_t left_free) {
  if (!HasLessThan(bytes + left_free)) return {};
  for (const std::string& owner : Owners()) MUSTER_TRY(CollectOwner(owner));
  MUSTER_TRY(DeleteUnused());
  if (!HasLessThan(bytes + left_free)) return {};
  return Error{
      mover_.waiting_bytes() > 0 && IsMakingRoom("") ? ErrorCode::kUnavailable : ErrorCode::kTooLarge,
      Format("the scheduler's disk has no room for {}, as files leave {} free", FormatBytes(bytes),
             FormatBytes(2 * settings_.reserve_bytes)),
      "free some space, perhaps with `muster rm`"};
}

bool BlobStore::HasLessThan(uint64_t bytes) const {
  const auto free = FreeBytes(settings_.dir);
  return free.ok() && *free < bytes;
}

Status BlobStore::CollectOwner(const std::string& owner, const std::function<void()>& then) {
  const std::shared_lock lock(deleting_);
  if (freezes_ > 0)
    return CollectorOf(owner).Inspect([&](const BlobUses&) {
      if (then) then();
    });
  MUSTER_TRY(CollectorOf(owner).Collect(kUnused, then));
  return {};
}

Status BlobStore::DeleteUnused() {
  const std::unique_lock lock(deleting_);
  cache_.Trim(UINT64_MAX);
  MUSTER_TRY(files_.Clear(kExpiring));
  return files_.Clear(kUnused);
}

Status BlobStore::Collect() {
  constexpr uint64_t kAmpleReserves = 16;
  Status status;
  files_.ForgetChecks();
  for (const std::string& owner : Owners()) {
    if (Status collected = CollectOwner(owner); !collected.ok()) status = std::move(collected);
  }
  if (HasLessThan(kAmpleReserves * settings_.reserve_bytes)) MUSTER_TRY(DeleteUnused());
  if (++collections_ % kCollectionsPerStage != 0) return status;
  // The long part comes first, so that no collection waits for it.
  MUSTER_TRY(files_.Clear(kExpiring));
  const std::unique_lock lock(deleting_);
  MUSTER_TRY(files_.Replace(kExpiring, kUnused));
  return status;
}

Result<size_t> BlobStore::KeepUnneededIn(const std::string& place) {
  size_t count = 0;
  for (const std::string& owner : Owners()) {
    MUSTER_ASSIGN(const size_t moved, CollectorOf(owner).Collect(place));
    count += moved;
  }
  return count;
}

bool BlobStore::knows_all_moves() const {
  const std::optional<std::string> target = stores_.target();
  const std::scoped_lock lock(mutex_);
  return target && (considered_for_ == target || (target->empty() && !stores_.has_ever_been_used()));
}

Result<bool> BlobStore::MoveSome() {
  const std::optional<std::string> target = stores_.target();
  const bool is_new = !knows_all_moves();
  for (const std::string& owner : Owners()) {
    // A first count announces all by itself.
    const bool announces = is_new && target && CollectorOf(owner).used_bytes();
    MUSTER_TRY(CollectorOf(owner).Inspect([&](const BlobUses& uses) {
      if (announces) uses.AnnounceContent();
    }));
    if (!is_new || !target || !stores_.has_ever_been_used()) continue;
    // A blob that nothing needs now may be offered again, when the earlier store is gone.
    for (const std::string& name : files_.NamesElsewhereThan(owner, *target)) mover_.Consider(owner, name);
  }
  if (const std::scoped_lock lock(mutex_); target) considered_for_ = target;
  if (!is_new && mover_.waiting_bytes() == 0) return false;
  MUSTER_ASSIGN(const size_t moved, mover_.MoveSome());
  if (moved > 0) NoteProgress();
  return moved > 0 || !knows_all_moves();
}

}  // namespace muster::blobs
