#include "scheduler/recovery/backup_key.h"

#include "common/base/format.h"
#include "common/net/seal.h"
#include "common/os/checksum.h"
#include "common/os/files.h"

namespace muster::scheduler {
namespace {

std::string KeysDirOf(const std::string& backup_dir) { return backup_dir + "/keys"; }

std::string WrappedKeyPath(const std::string& backup_dir, const std::string& id) {
  return Resolve(KeysDirOf(backup_dir), BaseName(id) + ".wrapped");
}

// The checksum tells a damaged file from a wrong passphrase.
Result<std::string> ReadWrappedKey(const std::string& path) {
  MUSTER_ASSIGN(const std::string bytes, ReadFile(path, 1024));
  if (const auto content = CheckedContent(bytes)) return std::string(*content);
  return Error{ErrorCode::kFailed, path + " is damaged"};
}

}  // namespace

Status CheckPassphrase(const store::StoreKey& key, const std::string& backup_dir,
                       const std::string& passphrase) {
  const std::string wrapped = WrappedKeyPath(backup_dir, key.id());
  const auto earlier = ReadWrappedKey(wrapped);
  if (passphrase.empty() || !earlier.ok() || net::UnsealWithPassphrase(passphrase, *earlier)) return {};
  return Invalid(Format("the backups in {} have another passphrase", backup_dir),
                 Format("give that one, or none; to change it for them all, delete {} first", wrapped));
}

Result<bool> BackUpKey(const store::StoreKey& key, const std::string& backup_dir,
                       const std::string& passphrase) {
  const std::string wrapped = WrappedKeyPath(backup_dir, key.id());
  if (passphrase.empty() && !Exists(wrapped)) {
    MUSTER_TRY(store::WriteStoreKey(KeysDirOf(backup_dir), key));
    return false;
  }
  const auto earlier = ReadWrappedKey(wrapped);
  if (passphrase.empty() && !earlier.ok())
    return Error{ErrorCode::kFailed, earlier.error().message, "back up with the passphrase once more"};

  if (!earlier.ok()) {
    MUSTER_TRY(MakeDirs(KeysDirOf(backup_dir)));
    MUSTER_TRY(ReplaceFile(wrapped, WithChecksum(net::SealWithPassphrase(passphrase, key.bytes))));
  }
  MUSTER_TRY(RemoveTree(Resolve(KeysDirOf(backup_dir), key.id())));
  return true;
}

Status RestoreKey(const std::string& id, const std::string& backup_dir, const std::string& passphrase,
                  const std::string& key_dir) {
  if (store::ReadStoreKey(key_dir, id).ok()) return {};
  const auto wrapped = ReadWrappedKey(WrappedKeyPath(backup_dir, id));
  if (IsMissing(wrapped)) {
    const auto key = store::ReadStoreKey(KeysDirOf(backup_dir), id);
    if (key.ok()) return store::WriteStoreKey(key_dir, *key);
    return Error{ErrorCode::kFailed, key.error().message, Format("put a copy of that file in {}", key_dir)};
  }
  MUSTER_TRY(wrapped);
  const auto bytes = passphrase.empty() ? std::nullopt : net::UnsealWithPassphrase(passphrase, *wrapped);
  if (bytes) return store::WriteStoreKey(key_dir, {*bytes});
  return Error{
      ErrorCode::kUnauthenticated,
      Format("the backups in {} need {} passphrase", backup_dir, passphrase.empty() ? "a" : "another"),
      "give the one that was last used there, with --passphrase or --passphrase-file"};
}

}  // namespace muster::scheduler
