muster_library(client_cli_admin account_commands.cc admin_commands.cc backup_commands.cc
               doctor_command.cc host_commands.cc
               local_commands.cc node_commands.cc reboot_commands.cc reserve_commands.cc ssh_commands.cc
               ssh_run.cc standby_commands.cc standby_ssh_commands.cc token_commands.cc user_commands.cc
               USES client_cli_command client_ssh
               HIDES proto_storage_api client_doctor client_host client_local client_qualify proto_backup proto_sharing_api proto_upkeep_api)
