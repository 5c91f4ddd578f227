muster_library(scheduler_api account_api.cc bodies.cc cluster_api.cc console_api.cc control_api.cc file_api.cc
               job_api.cc job_list_api.cc log_api.cc long_polls.cc node_api.cc notify_api.cc output_api.cc
               peer_api.cc port_api.cc prometheus.cc
               router.cc search_api.cc sharing_api.cc spec_api.cc standby_api.cc step_api.cc storage_api.cc submit_api.cc tuning_api.cc
               usage_api.cc user_api.cc
               USES scheduler_controllers scheduler_peers scheduler_recovery scheduler_views
               HIDES common_daemon common_logging common_proto jobspec_formats jobspec_search scheduler_web)
