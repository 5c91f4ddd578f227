// A store's database as a map in memory, which outlives a simulated crash as a disk would.
#pragma once

#include <algorithm>
#include <map>

#include "scheduler/store/database.h"

namespace muster::sim {

using Contents = std::map<std::string, std::string>;

class MemoryDatabase final : public store::Database {
 public:
  // `before_write` may throw, as a crash that comes before the write is on disk.
  explicit MemoryDatabase(
      Contents& contents, std::function<void()> before_write = [] {})
      : contents_(contents), before_write_(std::move(before_write)) {}

  [[nodiscard]] Result<std::string> Get(const std::string& key) const override {
    const auto found = contents_.find(key);
    if (found == contents_.end()) return store::NoSuchKey();
    return found->second;
  }

  [[nodiscard]] Scan MakeScan(store::KeyRange range) const override {
    std::vector<std::pair<std::string, std::string>> entries(
        contents_.lower_bound(range.begin), contents_.lower_bound(std::max(range.begin, range.end)));
    if (range.backwards) std::ranges::reverse(entries);
    return [entries = std::move(entries)](const Visit& visit) {
      for (const auto& [key, value] : entries) {
        if (!visit(key, value)) break;
      }
      return Status();
    };
  }

  Status Write(pb::Commit commit) override {
    before_write_();
    for (const pb::Commit::Write& write : commit.writes()) {
      if (write.has_value()) {
        contents_[write.key()] = write.value();
      } else {
        contents_.erase(write.key());
      }
    }
    return {};
  }

  [[nodiscard]] Result<store::BackupInfo> Backup(const std::string& /*dir*/,
                                                 const std::string& /*label*/) const override {
    return Invalid("a database in memory is backed up by copying its contents");
  }

  [[nodiscard]] Status Verify() const override { return {}; }
  [[nodiscard]] Status Purge() const override { return {}; }

 private:
  Contents& contents_;
  std::function<void()> before_write_;
};

}  // namespace muster::sim
