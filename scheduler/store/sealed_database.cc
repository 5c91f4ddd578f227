#include "scheduler/store/sealed_database.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/net/seal.h"
#include "scheduler/store/keys.h"

namespace muster::store {
namespace {

constexpr auto kSealedPrefixes = std::to_array<std::string_view>(
    {"job/", "event/", "history/", "payload/", "attempt/", "audit/", "authority", "config", "data/",
     "experiment/", "node/", "notify/", "outgoing/", "secret/", "step/", "trial/"});
// The first byte of a sealed value. No protobuf message starts with it.
constexpr char kSealedMark = '\0';

bool NeedsSeal(std::string_view key) {
  return std::ranges::any_of(kSealedPrefixes,
                             [&](std::string_view prefix) { return key.starts_with(prefix); });
}

bool IsSealed(std::string_view key, std::string_view value) {
  return value.starts_with(kSealedMark) && NeedsSeal(key);
}

}  // namespace

Result<std::string> KeyIdOf(const Database& db) {
  auto id = db.Get(kKeyIdKey);
  return IsMissing(id) ? std::string() : id;
}

Status SealedDatabase::LoadKey(const std::string& key_dir) {
  MUSTER_ASSIGN(const std::string id, KeyIdOf(*db_));
  if (id.empty()) return {};
  MUSTER_ASSIGN(key_, ReadStoreKey(key_dir, id));
  return {};
}

Status SealedDatabase::SealAll(const std::string& key_dir, CommitLog& log) {
  if (key_.bytes.empty()) {
    key_ = MakeStoreKey();
    MUSTER_TRY(WriteStoreKey(key_dir, key_));
    pb::Commit commit;
    Put(commit, kKeyIdKey, key_.id());
    if (!IsMissing(db_->Get(kClusterKey))) Put(commit, kUnsealedKey, "");
    MUSTER_TRY(log.Append(std::move(commit)));
  }
  if (IsMissing(db_->Get(kUnsealedKey))) return {};
  for (const std::string_view prefix : kSealedPrefixes) MUSTER_TRY(SealRange(std::string(prefix), log));
  if (const Status purged = Purge(); !purged.ok()) {
    log::Warn("{}", purged.error().At("the store's files may still hold text in the clear").Line());
    return {};
  }
  pb::Commit commit;
  Delete(commit, kUnsealedKey);
  return log.Append(std::move(commit));
}

Status SealedDatabase::SealRange(const std::string& prefix, CommitLog& log) const {
  constexpr size_t kBytesPerCommit = size_t{2} << 20;
  pb::Commit commit;
  size_t bytes = 0;
  const auto append = [&] {
    bytes = 0;
    return log.Append(std::exchange(commit, {}));
  };
  MUSTER_TRY(store::Scan(*db_, {prefix}, [&](std::string_view key, std::string_view value) {
    if (IsSealed(key, value)) return Status();
    Put(commit, std::string(key), std::string(value));
    bytes += value.size();
    return bytes < kBytesPerCommit ? Status() : append();
  }));
  return commit.writes().empty() ? Status() : append();
}

// A store that is being migrated has no key yet.
Status SealedDatabase::Write(pb::Commit commit) {
  for (pb::Commit::Write& write : *commit.mutable_writes()) {
    if (write.has_value() && NeedsSeal(write.key()) && !key_.bytes.empty())
      write.set_value(kSealedMark + net::Seal(key_.bytes, write.value(), write.key()));
  }
  return db_->Write(std::move(commit));
}

Result<std::string> SealedDatabase::Unseal(std::string_view key, std::string_view value) const {
  auto plain = key_.bytes.empty() ? std::nullopt : net::Unseal(key_.bytes, value.substr(1), key);
  if (plain) return std::move(*plain);
  return Error{ErrorCode::kFailed, "the store is damaged: its key does not open the record " + Quoted(key),
               "run `muster admin restore`"};
}

Result<std::string> SealedDatabase::Get(const std::string& key) const {
  auto value = db_->Get(key);
  return value.ok() && IsSealed(key, *value) ? Unseal(key, *value) : value;
}

Database::Scan SealedDatabase::MakeScan(KeyRange range) const {
  return [this, scan = db_->MakeScan(std::move(range))](const Visit& visit) -> Status {
    Status opened;
    MUSTER_TRY(scan([&](std::string_view key, std::string_view value) {
      if (!IsSealed(key, value)) return visit(key, value);
      const auto plain = Unseal(key, value);
      if (!plain.ok()) opened = plain.error();
      return plain.ok() && visit(key, *plain);
    }));
    return opened;
  };
}

}  // namespace muster::store
