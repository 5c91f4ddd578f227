muster_library(scheduler_metrics reader.cc series.cc USES common_metrics proto_metrics)
