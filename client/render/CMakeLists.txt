muster_library(client_render experiment_text.cc health_text.cc job_text.cc log_printer.cc metric_text.cc
               reservation_text.cc
               USES common_proto proto_upkeep_api client_term joblog proto_api proto_tuning_api
               HIDES common_proto jobspec_model jobspec_search proto_cli)
