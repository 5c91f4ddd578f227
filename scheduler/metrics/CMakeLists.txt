muster_library(scheduler_metrics reader.cc series.cc USES joblog proto_metrics HIDES common_os)
