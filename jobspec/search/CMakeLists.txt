muster_library(jobspec_search methods.cc parameters.cc template.cc validation.cc
               USES common_base proto_job
               HIDES common_os joblog jobspec_model)
