muster_library(client_cli_command command.cc USES client_session HIDES common_proto)
