muster_library(scheduler_gateway gateway.cc tunnel.cc USES scheduler_api)
