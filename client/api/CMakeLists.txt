muster_library(client_api client.cc endpoint.cc jobs.cc USES common_net proto_api HIDES common_yaml jobspec_model)
