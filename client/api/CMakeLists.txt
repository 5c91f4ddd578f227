muster_library(client_api client.cc contexts.cc endpoint.cc experiments.cc job_files.cc jobs.cc transfer.cc
               USES common_net common_saves proto_api proto_files_api proto_tuning_api HIDES common_yaml jobspec_model)
