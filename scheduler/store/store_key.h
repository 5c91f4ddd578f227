// The key that encrypts a store's records. It lies outside the store, in a directory of keys, where each is a
// file that is named by its id. The store records only that id.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::store {

struct StoreKey {
  [[nodiscard]] std::string id() const;

  std::string bytes;
};

StoreKey MakeStoreKey();
// Fails with kFailed, and never kNotFound, if the key's file is missing or damaged.
Result<StoreKey> ReadStoreKey(const std::string& key_dir, const std::string& id);
// The key is on disk when this returns.
Status WriteStoreKey(const std::string& key_dir, const StoreKey& key);

}  // namespace muster::store
