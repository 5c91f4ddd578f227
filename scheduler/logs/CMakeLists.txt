muster_library(scheduler_logs reader.cc writer.cc USES common proto_agent proto_api)
