muster_library(client_cli account_commands.cc admin_commands.cc attachment.cc cluster_commands.cc command.cc
               control_commands.cc csv.cc dispatch.cc experiment_text.cc file_commands.cc gpu_commands.cc
               interactive_commands.cc health_text.cc job_text.cc local_commands.cc log_commands.cc log_printer.cc log_reader.cc
               luggage.cc metric_text.cc node_commands.cc query_commands.cc sharing_commands.cc signals.cc
               simulate_command.cc submit_commands.cc submitting.cc terminal.cc token_commands.cc
               transfer_commands.cc tune_commands.cc usage_command.cc
               campaign.cc completion.cc doctor_command.cc host_commands.cc man_pages.cc ssh_commands.cc
               console_commands.cc namesakes.cc results.cc
               USES client_local common_json jobspec_formats proto_sharing_api
               HIDES client_doctor client_fleet client_host client_top scheduler_config scheduler_replay)
