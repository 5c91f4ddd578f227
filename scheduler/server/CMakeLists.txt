muster_program(muster-scheduler access.cc agents.cc cluster_api.cc config.cc engine.cc job_api.cc job_files.cc
               log_api.cc log_intake.cc main.cc router.cc views.cc waiters.cc
               USES common_daemon common_json common_log common_net common_yaml scheduler_core scheduler_logs
                    scheduler_store)
