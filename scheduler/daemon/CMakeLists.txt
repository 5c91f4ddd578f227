muster_library(scheduler_daemon  scheduler.cc USES scheduler_api HIDES common_logging)
muster_program(muster-scheduler main.cc USES common_daemon common_logging common_proto scheduler_daemon scheduler_gateway)
