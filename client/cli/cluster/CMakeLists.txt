muster_library(client_cli_cluster cluster_commands.cc console_commands.cc gpu_commands.cc sharing_commands.cc
               simulate_command.cc usage_command.cc
               USES client_cli_command
               HIDES client_top scheduler_config scheduler_replay)
