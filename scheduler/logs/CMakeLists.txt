muster_library(scheduler_logs reader.cc writer.cc USES common_os proto_agent proto_api HIDES joblog)
