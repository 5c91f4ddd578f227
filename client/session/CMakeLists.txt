muster_library(client_session connect.cc job_upload.cc log_reader.cc pull_conflicts.cc results.cc
               step_attach.cc submit_common.cc
               USES client_render client_requests jobspec_formats
               HIDES filetree_saves)
