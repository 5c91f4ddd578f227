muster_library(scheduler_replay replay.cc trace.cc USES proto_cli scheduler_policy HIDES scheduler_core)
