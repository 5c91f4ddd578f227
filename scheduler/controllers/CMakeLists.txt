muster_library(scheduler_controllers array_changes.cc experiments.cc hook_runner.cc job_health_monitor.cc
               late_uploads.cc notification.cc notifier.cc utilization_sampler.cc
               USES proto_console_api scheduler_agents scheduler_monitor scheduler_tuning
               HIDES common_logging common_proto jobspec_search scheduler_views)
