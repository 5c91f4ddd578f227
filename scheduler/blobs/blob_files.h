// The files of a directory of blobs. DIR/OWNER/NAME holds one blob as a zstd frame or, if the blob is
// elsewhere, is a stub: a symbolic link whose target says where. Blobs that are set aside lie in
// DIR/PLACE/OWNER, where PLACE begins with a dot, and come back by themselves when they are asked for.
// Thread-safe.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/result.h"
#include "scheduler/mirror/mirror.h"

namespace muster::blobs {

// Unneeded blobs go to the first of these places, from there to the second, and are then deleted.
inline constexpr const char* kUnused = ".unused";
inline constexpr const char* kExpiring = ".expiring";
// The file that lists the stores which stubs name, and the folder that has each CopySet.
inline constexpr const char* kStoresFile = ".stores";
inline constexpr const char* kCopySetsDir = ".on-nodes";

struct Stub {
  [[nodiscard]] bool is_on_nodes() const { return store.empty(); }
  bool operator==(const Stub&) const = default;

  // The FileStoreLocation.id of the store that has the blob.
  std::string store;
  // On nodes, the id of its CopySet. In a store, a part of its key, so that a late deletion cannot hit a new
  // upload of the same blob.
  uint64_t tag = 0;
  // Of its frame.
  uint64_t bytes = 0;
};

// Whether a link with this target is the stub of a blob in a file store.
bool IsInFileStore(std::string_view link_target);

class BlobFiles {
 public:
  // Returns the frame of a blob that is elsewhere, unchecked.
  using Fetch =
      std::function<Result<std::string>(const std::string& owner, const std::string& name, const Stub&)>;
  struct Found {
    // Changes when the file is written or replaced. 0 if the blob has no file, not even one that is set
    // aside.
    uint64_t version = 0;
    uint64_t bytes = 0;
    std::optional<Stub> stub = {};
    bool is_known_damaged = false;
  };
  // A stub that has been deleted, and whose object is to follow it.
  struct Doomed {
    std::string path;
    std::string owner;
    std::string name;
    Stub stub;
  };

  explicit BlobFiles(std::string dir, Fetch fetch = {}, Mirror& mirror = Mirror::None());

  // `notify` is called for each blob that comes back from where it was set aside. Set it before any other
  // call.
  void OnReturn(std::function<void(const std::string& owner, const std::string& name)> notify) {
    on_return_ = std::move(notify);
  }

  // Removes what an earlier process has left half written.
  static Status DropDrafts(const std::string& dir);

  [[nodiscard]] std::string PathOf(const std::string& owner, const std::string& name) const;
  [[nodiscard]] Result<std::vector<std::string>> Owners() const;
  // Sorted, and without those that are set aside.
  [[nodiscard]] Result<std::vector<std::string>> Names(const std::string& owner) const;

  // The blobs whose stubs name another file store than `store`, also those that are set aside.
  [[nodiscard]] std::vector<std::string> NamesElsewhereThan(const std::string& owner,
                                                            const std::string& store) const;

  Found Find(const std::string& owner, const std::string& name);
  // Unlike Find, it brings nothing back.
  [[nodiscard]] std::optional<Stub> StubOf(const std::string& owner, const std::string& name) const;
  // Whether the blob has a file that is not known to be damaged.
  bool Has(const std::string& owner, const std::string& name);
  // Whether the blob has the right content. Reads it, unless that was done lately.
  bool IsIntact(const std::string& owner, const std::string& name);
  // The blob's frame. Fails with kNotFound if the blob is missing or damaged, and with another error if the
  // place that has it cannot be reached.
  Result<std::string> Read(const std::string& owner, const std::string& name);
  // Has each intact blob read again at its next use.
  void ForgetChecks();
  // These two write over any files of the same names. All is on disk when they return.
  Status Write(const std::string& owner, const std::map<std::string, const std::string*>& frames);
  Status WriteStubs(const std::string& owner, const std::map<std::string, Stub>& stubs);

  // Moves blobs to `place`.
  Status SetAside(const std::string& owner, const std::vector<std::string>& names, const std::string& place);
  // Gives all of the owner's blobs a second name in `place`, once for each `reason`.
  Status KeepAll(const std::string& owner, const std::string& place, const std::string& reason);
  // Deletes all in `place`, or only what is `owner`'s.
  Status Clear(const std::string& place, const std::string& owner = "");
  // Deletes all in `to`, and moves the contents of `from` there.
  Status Replace(const std::string& to, const std::string& from);
  // The caller deletes each object, and then `path`. No standby has these stubs any more.
  [[nodiscard]] std::vector<Doomed> ListDoomed() const;
  // Deletes the stubs of objects that are set aside or doomed, and leaves their objects alone.
  Status ForgetSetAsideObjects();

 private:
  struct Check {
    uint64_t version;
    bool is_intact;
  };

  [[nodiscard]] std::optional<bool> LastCheck(const std::string& path, uint64_t version);
  void Remember(const std::string& path, Check check);
  void ListPlaces();
  Result<std::string> NewDraft(const std::string& owner);
  Status WriteHere(const std::string& owner, const std::map<std::string, const std::string*>& frames);
  Status WriteStubsHere(const std::string& owner, const std::map<std::string, Stub>& stubs);
  Status PutInPlace(const std::string& draft, const std::string& owner, const std::string& name);

  const std::string dir_;
  const Fetch fetch_;
  Mirror& mirror_;
  std::function<void(const std::string&, const std::string&)> on_return_;
  std::mutex mutex_;
  // Those with the newest files come first.
  std::vector<std::string> places_;
  // By path.
  std::unordered_map<std::string, Check> checks_;
};

}  // namespace muster::blobs
