muster_library(scheduler_daemon scheduler.cc USES scheduler_api HIDES common_logging)
muster_program(muster-scheduler forwarder.cc front.cc main.cc member.cc serving.cc
               USES common_daemon common_logging common_proto proto_admin_output scheduler_daemon scheduler_gateway scheduler_web)
