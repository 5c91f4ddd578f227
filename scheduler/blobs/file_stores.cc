#include "scheduler/blobs/file_stores.h"

#include <algorithm>
#include <climits>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/checksum.h"
#include "common/os/files.h"
#include "common/os/process.h"

namespace muster::blobs {
namespace {

using stores::ObjectStore;

std::string MarkOf(const std::string& id) { return id + "/muster-store"; }

std::string ObjectKey(const std::string& owner, const std::string& name, const Stub& stub) {
  return Format("{}/{}/{}-{:x}", stub.store, owner, name, stub.tag);
}

Error OutOfReach(const pb::FileStoreLocation& location, const Error& error) {
  return {ErrorCode::kUnavailable, Format("the file store {}: {}", location.url(), error.message),
          error.hint};
}

// A directory on which nothing is mounted looks like a store that has lost everything.
Status CheckMark(const pb::FileStoreLocation& location) {
  const auto mark = ObjectStore::At(location)->Get(MarkOf(location.id()));
  if (mark.ok()) return {};
  return OutOfReach(
      location,
      !IsMissing(mark)
          ? mark.error()
          : Error{ErrorCode::kFailed, "it lacks " + MarkOf(location.id()),
                  "mount it; if its files are lost, make that file and run `muster admin check --repair`"});
}

}  // namespace

FileStores::FileStores(const std::string& dir, pb::FileStoreLocation wanted)
    : path_(Resolve(dir, kStoresFile)), wanted_(std::move(wanted)) {
  const auto bytes = ReadFile(path_, INT_MAX);
  if (const auto content = bytes.ok() ? CheckedContent(*bytes) : std::nullopt)
    known_.ParseFromString(std::string(*content));
}

void FileStores::SetWanted(pb::FileStoreLocation wanted) {
  const std::scoped_lock lock(mutex_);
  wanted_ = std::move(wanted);
}

pb::FileStoreLocation FileStores::wanted() const {
  const std::scoped_lock lock(mutex_);
  return wanted_;
}

std::optional<std::string> FileStores::target() const {
  const std::scoped_lock lock(mutex_);
  if (wanted_.url().empty()) return "";
  for (const pb::FileStoreLocation& each : known_.stores()) {
    if (each.url() == wanted_.url() && each.endpoint() == wanted_.endpoint()) return each.id();
  }
  return std::nullopt;
}

bool FileStores::has_ever_been_used() const {
  const std::scoped_lock lock(mutex_);
  return !known_.stores().empty();
}

// If the list has been lost, the wanted store is the one to try.
pb::FileStoreLocation FileStores::LocationOf(const std::string& id) const {
  const bool is_target = target() == id;
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find(known_.stores(), id, &pb::FileStoreLocation::id);
  pb::FileStoreLocation location = known == known_.stores().end() || is_target ? wanted_ : *known;
  location.set_id(id);
  return location;
}

Status FileStores::Register(pb::FileStoreLocation location) {
  std::unique_lock lock(mutex_);
  pb::FileStoreList list = known_;
  lock.unlock();
  const auto known = std::ranges::find(*list.mutable_stores(), location.id(), &pb::FileStoreLocation::id);
  const bool is_new = known == list.mutable_stores()->end();
  if (!is_new && known->SerializeAsString() == location.SerializeAsString()) return {};
  *(is_new ? list.add_stores() : &*known) = std::move(location);
  MUSTER_TRY(ReplaceFile(path_, WithChecksum(list.SerializeAsString())));
  lock.lock();
  known_ = std::move(list);
  return {};
}

Result<std::string> FileStores::Activate() {
  pb::FileStoreLocation location = wanted();
  if (location.url().empty()) return std::string();
  std::unique_lock lock(mutex_);
  const pb::FileStoreList known = known_;
  lock.unlock();
  const auto store = ObjectStore::At(location);
  // A store that has only been given another address still has its mark.
  for (const pb::FileStoreLocation& each : known.stores()) {
    const bool is_same = each.url() == location.url() && each.endpoint() == location.endpoint();
    const auto mark = is_same ? std::string() : store->Get(MarkOf(each.id()));
    if (!mark.ok() && !IsMissing(mark)) return OutOfReach(location, mark.error());
    if (mark.ok()) location.set_id(each.id());
  }
  if (location.id().empty()) {
    location.set_id(Hex(RandomBytes(8)));
    if (const Status marked =
            store->Put(MarkOf(location.id()), "A Muster scheduler keeps its users' files here.\n");
        !marked.ok())
      return OutOfReach(location, marked.error());
  }
  MUSTER_TRY(CheckMark(location));
  MUSTER_TRY(Register(location));
  return location.id();
}

Result<std::string> FileStores::SignedUrl(const std::string& method, const std::string& owner,
                                          const std::string& name, const Stub& stub) const {
  return ObjectStore::At(LocationOf(stub.store))->SignedUrl(method, ObjectKey(owner, name, stub));
}

Result<std::string> FileStores::Read(const std::string& owner, const std::string& name, const Stub& stub) {
  const pb::FileStoreLocation location = LocationOf(stub.store);
  if (location.url().empty())
    return Error{ErrorCode::kUnavailable, path_ + " does not name the store " + stub.store,
                 "set file_store to it again"};
  auto frame = ObjectStore::At(location)->Get(ObjectKey(owner, name, stub));
  if (frame.ok()) return frame;
  if (!IsMissing(frame)) return OutOfReach(location, frame.error());
  MUSTER_TRY(CheckMark(location));
  return Error{ErrorCode::kNotFound,
               Format("the file store lacks {}/{}", location.url(), ObjectKey(owner, name, stub)),
               "send the file again, or have an administrator run `muster admin check --repair`"};
}

Status FileStores::Write(const std::string& owner, const std::string& name, const Stub& stub,
                         std::string_view frame) {
  const pb::FileStoreLocation location = LocationOf(stub.store);
  if (location.url().starts_with('/')) MUSTER_TRY(CheckMark(location));
  const Status put = ObjectStore::At(location)->Put(ObjectKey(owner, name, stub), frame);
  return put.ok() ? put : OutOfReach(location, put.error());
}

Status FileStores::Delete(const std::string& owner, const std::string& name, const Stub& stub) {
  const pb::FileStoreLocation location = LocationOf(stub.store);
  return location.url().empty() ? Status() : ObjectStore::At(location)->Delete(ObjectKey(owner, name, stub));
}

}  // namespace muster::blobs
