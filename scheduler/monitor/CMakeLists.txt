muster_library(scheduler_monitor delivery.cc history.cc USES common_log proto_history scheduler_config)
