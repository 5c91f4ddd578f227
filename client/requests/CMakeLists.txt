muster_library(client_requests experiments.cc gpu_text.cc jobs.cc members.cc
               USES proto_standby_api apiclient proto_tuning_api
               HIDES filetree_saves jobspec_model)
