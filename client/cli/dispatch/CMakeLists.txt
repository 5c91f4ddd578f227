muster_library(client_cli_dispatch command_list.cc completion.cc dispatch.cc man_pages.cc
               USES client_cli_command
               HIDES client_cli_admin client_cli_cluster client_cli_jobs)
