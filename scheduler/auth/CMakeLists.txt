muster_library(scheduler_auth access.cc authority.cc tokens.cc
               USES common_os proto_api scheduler_config scheduler_engine
               HIDES common_logging)
