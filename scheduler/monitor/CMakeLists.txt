muster_library(scheduler_monitor delivery.cc history.cc
               USES common_os proto_history scheduler_config
               HIDES common_logging)
