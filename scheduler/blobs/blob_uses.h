// Counts what refers to each of one owner's blobs, so that finding the unused ones costs only what has
// changed. Referrers, such as jobs, name trees; a tree names its parts; and those name the blobs of files.
// Not thread-safe.
#pragma once

#include <array>
#include <cstring>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "filetree/trees/tree.h"

namespace muster::blobs {

class BlobUses {
 public:
  // The referrer that stands for all pins. Their trees may still be incomplete.
  static constexpr uint64_t kPins = 0;

  struct Disk {
    trees::FetchBlob read;
    // Brings the blob back if it is set aside, and returns its size; 0 if it is missing.
    std::function<uint64_t(const std::string& name)> find;
    // Called when a blob of a file has come into use, or has been written.
    std::function<void(const std::string& name)> on_content;
  };

  explicit BlobUses(Disk disk) : disk_(std::move(disk)) {}

  // Replaces the trees that `referrer` names.
  void Refer(uint64_t referrer, const std::vector<std::string>& trees);
  // Tries again the lists that could not be read.
  void ReadAgain();
  // Call for a blob that has been written, or has come back.
  void Note(const std::string& name);
  // Forgets the blobs that nothing needs, and returns their names.
  std::vector<std::string> TakeUnused();

  // The lists that others than pins need, but that cannot be read. They may name any blob.
  [[nodiscard]] std::vector<std::string> DamagedLists() const;
  // False once a list could not be read when its last use ended, so that its blobs still count as used.
  [[nodiscard]] bool is_exact() const { return is_exact_; }
  // Of all blobs that TakeUnused has not returned.
  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  [[nodiscard]] uint64_t UnusedBytes() const;
  // Calls Disk::on_content for all blobs of files.
  void AnnounceContent() const;
  // The `count` referrers with the most in their trees, and the size of each one's blobs.
  [[nodiscard]] std::map<uint64_t, uint64_t> Largest(size_t count) const;

 private:
  enum Kind : uint8_t { kRoot, kPart, kPieceOfList, kContent };
  // A blob's name as bytes.
  using Key = std::array<char, 32>;
  struct HashOfKey {
    size_t operator()(const Key& key) const noexcept {
      size_t hash = 0;
      std::memcpy(&hash, key.data(), sizeof(hash));
      return hash;
    }
  };
  struct Use {
    std::array<uint32_t, 4> counts = {};
    uint32_t bytes = 0;
    // Of a root or a part: the size of the files in it.
    uint64_t listed_bytes = 0;
  };
  struct Children {
    std::vector<std::pair<Kind, Key>> blobs;
    uint64_t file_bytes = 0;
  };

  static Key KeyOf(const std::string& name);
  static std::string NameOf(const Key& key);
  [[nodiscard]] Result<Children> ChildrenOf(Kind kind, const Key& key) const;
  void Add(Kind kind, const Key& key, int depth);
  void AddChildren(Kind kind, const Key& key, int depth);
  void Drop(Kind kind, const Key& key, int depth);
  void Measure(const Key& key, Use& use);

  Disk disk_;
  std::unordered_map<uint64_t, std::vector<Key>> referrers_;
  std::unordered_map<Key, Use, HashOfKey> uses_;
  std::unordered_set<Key, HashOfKey> unused_;
  std::set<std::pair<Kind, Key>> unread_;
  uint64_t bytes_ = 0;
  bool is_exact_ = true;
};

}  // namespace muster::blobs
