muster_library(client_cli admin_commands.cc cluster_commands.cc command.cc control_commands.cc job_text.cc local_commands.cc
               log_commands.cc log_printer.cc log_reader.cc node_commands.cc query_commands.cc submit_commands.cc terminal.cc
               USES client_local common_json jobspec_formats)
muster_program(muster main.cc USES client_cli)
