// A database in which the records that can hold users' text or credentials are encrypted. Indexes, keys and
// counters are not.
#pragma once

#include <memory>

#include "scheduler/store/commit_log.h"
#include "scheduler/store/store_key.h"

namespace muster::store {

// The id of the key that encrypts `db`. Empty if it has none yet.
Result<std::string> KeyIdOf(const Database& db);

class SealedDatabase final : public Database {
 public:
  explicit SealedDatabase(std::unique_ptr<Database> db) : db_(std::move(db)) {}

  // Reads the key that the database names, if it names one.
  Status LoadKey(const std::string& key_dir);
  // Gives the database a key if it has none, and encrypts the records that an earlier release left in the
  // clear. A call that is interrupted is finished by the next. `log` must write to this database.
  Status SealAll(const std::string& key_dir, CommitLog& log);
  [[nodiscard]] const StoreKey& key() const { return key_; }
  // What is below the encryption.
  [[nodiscard]] const Database& raw() const { return *db_; }

  [[nodiscard]] Result<std::string> Get(const std::string& key) const override;
  [[nodiscard]] Scan MakeScan(KeyRange range) const override;
  Status Write(pb::Commit commit) override;
  [[nodiscard]] Result<BackupInfo> Backup(const std::string& dir, const std::string& label) const override {
    return db_->Backup(dir, label);
  }
  [[nodiscard]] Status Verify() const override { return db_->Verify(); }
  [[nodiscard]] Status Purge() const override { return db_->Purge(); }

 private:
  [[nodiscard]] Result<std::string> Unseal(std::string_view key, std::string_view value) const;
  Status SealRange(const std::string& prefix, CommitLog& log) const;

  std::unique_ptr<Database> db_;
  StoreKey key_;
};

}  // namespace muster::store
