muster_library(client_cli_jobs control_commands.cc file_commands.cc interactive_commands.cc log_commands.cc
               query_commands.cc submit_commands.cc transfer_commands.cc tune_commands.cc
               USES client_cli_command
               HIDES filetree_saves jobspec_search proto_cli proto_sharing_api)
