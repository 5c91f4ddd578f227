#include "scheduler/recovery/maintenance.h"

#include "scheduler/recovery/backup.h"
#include "scheduler/recovery/check.h"

namespace muster::scheduler {

template <typename T>
void Maintenance::Run(const std::function<Result<T>()>& work, const Done<T>& done) {
  blobs_.store().Freeze();
  net::RunOn(files_.bulk_worker(), loop_, work, [this, done](Result<T> result) {
    blobs_.store().Thaw();
    done(std::move(result));
  });
}

// The work gets a copy of the configuration, since a reload may change that meanwhile.
void Maintenance::BackUp(const pb::CreateBackupRequest& request, const Done<pb::Backup>& done) {
  Run<pb::Backup>(
      [this, config = config_, request] { return MakeBackup(store_, blobs_.store(), config, request); },
      done);
}

void Maintenance::Check(const pb::CheckDataRequest& request, const Done<pb::DataCheck>& done) {
  Run<pb::DataCheck>(
      [this, config = config_, request] {
        return CheckAllFiles(store_, blobs_.store(), config, request,
                             leader_ == nullptr ? replication::CopyCheck() : leader_->NewCopyCheck());
      },
      done);
}

}  // namespace muster::scheduler
