#include "scheduler/store/store_key.h"

#include "common/base/format.h"
#include "common/net/pki.h"
#include "common/net/seal.h"
#include "common/os/process.h"

namespace muster::store {

std::string StoreKey::id() const { return net::HmacSha256(bytes, "id").substr(0, 16); }

StoreKey MakeStoreKey() { return {RandomBytes(net::kSealKeyBytes)}; }

Result<StoreKey> ReadStoreKey(const std::string& key_dir, const std::string& id) {
  const std::string path = Resolve(key_dir, BaseName(id));
  const auto bytes = ReadFile(path, 1024);
  if (bytes.ok() && StoreKey{*bytes}.id() == id) return StoreKey{*bytes};
  return Error{
      ErrorCode::kFailed,
      Format("the store's key is unusable: {}", bytes.ok() ? path + " is damaged" : bytes.error().message),
      "if this is the right store, put that file back, set `key_dir` to where it is, or run `muster admin "
      "restore`"};
}

Status WriteStoreKey(const std::string& key_dir, const StoreKey& key) {
  MUSTER_TRY(MakeDirs(key_dir));
  MUSTER_TRY(ReplaceFile(Resolve(key_dir, key.id()), key.bytes));
  return SyncDir(DirName(key_dir));
}

}  // namespace muster::store
