#include "scheduler/blobs/collector.h"

#include "common/base/format.h"

namespace muster::blobs {
namespace {

constexpr Millis kPinTime = std::chrono::hours(1);
constexpr size_t kMaxPins = 10'000;
// Of the lists of files in an owner's unfinished uploads, whose names are all in memory.
constexpr uint64_t kMaxPinnedListBytes = uint64_t{1} << 30;
// Holds all that an owner had when one of the owner's trees became unreadable, for as long as any is.
constexpr const char* kUntilRepaired = ".until-repaired";

}  // namespace

void Collector::Refer(uint64_t referrer, std::vector<std::string> trees, bool is_stored) {
  const std::scoped_lock lock(mutex_);
  if (!is_stored) unstored_[referrer] = trees;
  if (trees.empty()) unstored_.erase(referrer);
  changed_[referrer] = std::move(trees);
}

void Collector::NoteWritten(const std::string& name, uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  written_.push_back(name);
  written_bytes_ += bytes;
}

void Collector::DropExpiredPins() {
  std::erase_if(pins_, [&, now = around_.now()](const auto& pin) {
    const bool goes = pin.second.holders == 0 && pin.second.until <= now;
    if (goes) pinned_list_bytes_ -= pin.second.list_bytes;
    return goes;
  });
}

Status Collector::PinUpload(const std::string& tree, uint64_t list_bytes) {
  const std::scoped_lock lock(mutex_);
  const auto is_full = [&] {
    return !pins_.contains(tree) && (pins_.size() >= kMaxPins || pinned_list_bytes_ > kMaxPinnedListBytes);
  };
  if (is_full()) DropExpiredPins();
  if (is_full())
    return Error{ErrorCode::kConflict, Format("{} has {} uploads under way", owner_, pins_.size()),
                 "wait an hour"};
  Pin& pin = pins_[tree];
  pin.until = around_.now() + kPinTime;
  if (list_bytes > 0) pinned_list_bytes_ += list_bytes - std::exchange(pin.list_bytes, list_bytes);
  return {};
}

void Collector::EndUpload(const std::string& tree) {
  const std::scoped_lock lock(mutex_);
  if (const auto pin = pins_.find(tree); pin != pins_.end()) pin->second.until = Millis::min();
}

void Collector::Hold(const std::string& tree) {
  const std::scoped_lock lock(mutex_);
  ++pins_[tree].holders;
}

void Collector::Release(const std::string& tree) {
  const std::scoped_lock lock(mutex_);
  const auto pin = pins_.find(tree);
  if (pin == pins_.end() || --pin->second.holders > 0) return;
  pinned_list_bytes_ -= pin->second.list_bytes;
  pins_.erase(pin);
}

std::optional<uint64_t> Collector::used_bytes() const {
  const std::scoped_lock lock(mutex_);
  return counted_bytes_ ? std::optional(*counted_bytes_ + written_bytes_) : std::nullopt;
}

Status Collector::CountFromScratch() {
  MUSTER_ASSIGN(const TreesByReferrer stored, around_.stored());
  MUSTER_ASSIGN(const std::vector<std::string> names, around_.files.Names(owner_));
  const auto read = [this](const std::string& name) -> Result<std::string> {
    MUSTER_ASSIGN(const std::string frame, around_.files.Read(owner_, name));
    return trees::Decompress(frame);
  };
  const auto find = [this](const std::string& name) { return around_.files.Find(owner_, name).bytes; };
  BlobUses& uses = uses_.emplace(BlobUses::Disk{read, find, around_.on_content});
  for (const std::string& name : names) trees::IsBlobName(name) ? uses.Note(name) : strays_.push_back(name);
  for (const auto& [referrer, trees] : stored) uses.Refer(referrer, trees);
  const std::scoped_lock lock(mutex_);
  changed_.insert(unstored_.begin(), unstored_.end());
  return {};
}

Status Collector::CountLocked() {
  if (!uses_ || !uses_->is_exact()) MUSTER_TRY(CountFromScratch());
  BlobUses& uses = uses_.value();
  std::unique_lock lock(mutex_);
  DropExpiredPins();
  // In one moment, since a tree's pin ends as soon as a record has the tree.
  TreesByReferrer changed = std::exchange(changed_, {});
  for (const auto& [tree, pin] : pins_) changed[BlobUses::kPins].push_back(tree);
  changed.try_emplace(BlobUses::kPins);
  const std::vector<std::string> written = std::exchange(written_, {});
  const uint64_t written_bytes = written_bytes_;
  lock.unlock();
  uses.ReadAgain();
  for (const auto& [referrer, trees] : changed) uses.Refer(referrer, trees);
  for (const std::string& name : written) uses.Note(name);
  lock.lock();
  counted_bytes_ = uses.bytes();
  written_bytes_ -= written_bytes;
  return {};
}

Status Collector::Inspect(const std::function<void(const BlobUses&)>& use) {
  ++counters_;
  const std::scoped_lock lock(counting_);
  Status counted = CountLocked();
  if (counted.ok()) use(uses_.value());
  --counters_;
  return counted;
}

Status Collector::Count() {
  return Inspect([](const BlobUses&) {});
}

Result<size_t> Collector::Collect(const std::string& place, const std::function<void()>& then) {
  const auto collect = [&]() -> Result<size_t> {
    const std::vector<std::string> damaged = uses_.value().DamagedLists();
    for (const std::string& list : damaged) MUSTER_TRY(around_.files.KeepAll(owner_, kUntilRepaired, list));
    // What the repaired trees need has come back with the count.
    if (damaged.empty()) MUSTER_TRY(around_.files.Clear(kUntilRepaired, owner_));
    std::vector<std::string> unused = uses_.value().TakeUnused();
    std::ranges::move(std::exchange(strays_, {}), std::back_inserter(unused));
    // Only a stub in its usual place makes nodes keep a blob, so none leaves for a place that is to last.
    if (!damaged.empty() || place != kUnused) {
      std::erase_if(unused, [&](const std::string& name) {
        const std::optional<Stub> stub = around_.files.StubOf(owner_, name);
        if (stub && stub->is_on_nodes()) NoteWritten(name, 0);
        return stub && stub->is_on_nodes();
      });
    }
    MUSTER_TRY(around_.files.SetAside(owner_, unused, place));
    // This brings back what was pinned after the count, and found in its place.
    MUSTER_TRY(CountLocked());
    if (then) then();
    return unused.size();
  };
  Result<size_t> moved = size_t{0};
  MUSTER_TRY(Inspect([&](const BlobUses&) { moved = collect(); }));
  return moved;
}

}  // namespace muster::blobs
