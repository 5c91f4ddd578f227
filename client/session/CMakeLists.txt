muster_library(client_session code_diff.cc code_record.cc late_changes.cc connect.cc data_upload.cc job_upload.cc log_reader.cc peer_ssh.cc
               pull_conflicts.cc rerun.cc results.cc
               step_attach.cc submit_common.cc
               USES client_render client_requests jobspec_formats proto_cli
               HIDES filetree_saves filetree_stores)
