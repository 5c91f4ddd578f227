muster_library(client_api client.cc contexts.cc endpoint.cc experiments.cc jobs.cc transfer.cc
               USES common_net common_trees proto_api proto_tuning_api HIDES common_yaml jobspec_model)
