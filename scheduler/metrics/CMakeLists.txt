muster_library(scheduler_metrics reader.cc series.cc stream.cc USES joblog proto_metrics HIDES common_os dep::re2)
