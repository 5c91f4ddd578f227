muster_library(jobspec_search methods.cc parameters.cc template.cc validation.cc USES jobspec_model HIDES common_metrics)
