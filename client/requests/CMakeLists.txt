muster_library(client_requests experiments.cc gpu_text.cc job_files.cc jobs.cc
               USES apiclient proto_files_api proto_tuning_api
               HIDES filetree_saves jobspec_model)
