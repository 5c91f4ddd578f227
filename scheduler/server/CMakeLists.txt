muster_library(scheduler_server access.cc agents.cc cluster_api.cc config.cc disk_guard.cc engine.cc job_api.cc job_files.cc
               log_api.cc log_intake.cc once.cc restore.cc retention.cc router.cc views.cc waiters.cc
               USES common_log common_net scheduler_core scheduler_logs scheduler_store HIDES common_json common_yaml)
muster_program(muster-scheduler main.cc USES common_daemon scheduler_server)
