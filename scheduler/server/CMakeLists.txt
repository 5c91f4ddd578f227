muster_library(scheduler_server access.cc account_api.cc agents.cc authority.cc blobs.cc cluster_api.cc control_api.cc
               disk_guard.cc engine.cc examinations.cc experiment_views.cc experiments.cc file_api.cc job_api.cc job_files.cc
               job_metrics.cc kept_files.cc log_api.cc log_intake.cc lookups.cc once.cc outlook.cc restore.cc
               retention.cc router.cc sharing_api.cc spec_api.cc step_api.cc taps.cc tuning_api.cc usage_api.cc
               views.cc waiters.cc
               console_api.cc exposition.cc notifier.cc output_api.cc overview.cc queue_api.cc recorder.cc search_api.cc
               inspections.cc lookout.cc chains.cc file_views.cc save_merger.cc save_rounds.cc
               USES common_log common_net proto_console_api proto_sharing_api proto_tuning_api scheduler_blobs
                    scheduler_core scheduler_logs scheduler_metrics scheduler_monitor scheduler_store scheduler_tuning
               HIDES common_api common_json common_yaml jobspec_formats scheduler_web)
muster_program(muster-scheduler main.cc USES common_daemon scheduler_server)
