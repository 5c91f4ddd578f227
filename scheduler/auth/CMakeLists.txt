muster_library(scheduler_auth access.cc audit.cc authority.cc directory.cc server_tls.cc tokens.cc
               USES common_os proto_api scheduler_config scheduler_engine
               HIDES filetree_saves common_logging)
