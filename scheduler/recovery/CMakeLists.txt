muster_library(scheduler_recovery backup.cc backup_dir.cc backup_key.cc check.cc log_copy.cc maintenance.cc
               promotion.cc restore.cc salvage.cc
               stamps.cc
               USES scheduler_replication proto_backup scheduler_data
               HIDES common_logging scheduler_tuning)
