muster_library(client_cli_jobs compare_commands.cc control_commands.cc data_commands.cc file_commands.cc interactive_commands.cc
               job_ssh_commands.cc log_commands.cc notify_commands.cc
               query_commands.cc submit_commands.cc transfer_commands.cc tune_commands.cc
               USES client_cli_command
               HIDES filetree_saves filetree_stores jobspec_search proto_cli proto_notify proto_sharing_api proto_storage_api)
