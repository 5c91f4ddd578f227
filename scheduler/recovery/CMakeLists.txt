muster_library(scheduler_recovery backup.cc backup_dir.cc backup_key.cc check.cc log_copy.cc maintenance.cc
               restore.cc salvage.cc
               stamps.cc
               USES proto_backup scheduler_data
               HIDES common_logging scheduler_tuning)
