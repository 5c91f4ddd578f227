muster_library(jobspec_model advice.cc constraint.cc inheritance.cc output_pattern.cc runtimes.cc spec.cc validation.cc
               USES common proto_job)
