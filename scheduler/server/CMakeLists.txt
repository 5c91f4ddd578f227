muster_library(scheduler_server access.cc account_api.cc agents.cc authority.cc blobs.cc cluster_api.cc config.cc
               control_api.cc disk_guard.cc engine.cc file_api.cc job_api.cc job_files.cc kept_files.cc log_api.cc
               log_intake.cc once.cc restore.cc retention.cc router.cc spec_api.cc step_api.cc taps.cc views.cc waiters.cc
               USES common_log common_net scheduler_blobs scheduler_core scheduler_logs scheduler_store
               HIDES common_api common_json common_yaml jobspec_formats)
muster_program(muster-scheduler main.cc USES common_daemon scheduler_server)
