// The store's key in a directory of backups. All backups of one store share one file, so that a passphrase
// protects the earlier ones too.
#pragma once

#include <string>

#include "scheduler/store/store_key.h"

namespace muster::scheduler {

// Fails if the key in `backup_dir` is wrapped by another passphrase. An empty one always passes.
Status CheckPassphrase(const store::StoreKey& key, const std::string& backup_dir,
                       const std::string& passphrase);

// Puts the key in `backup_dir`, wrapped by `passphrase` unless that is empty. A key that is wrapped already
// stays so. Returns whether the key is wrapped.
Result<bool> BackUpKey(const store::StoreKey& key, const std::string& backup_dir,
                       const std::string& passphrase);

// Copies the key `id` from `backup_dir` to `key_dir`, unless it is there. Fails with kUnauthenticated if that
// needs another passphrase.
Status RestoreKey(const std::string& id, const std::string& backup_dir, const std::string& passphrase,
                  const std::string& key_dir);

}  // namespace muster::scheduler
