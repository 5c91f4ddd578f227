muster_library(jobspec_model advice.cc array.cc constraint.cc dependency.cc inheritance.cc output_pattern.cc runtimes.cc
               slurm_shape.cc slurm_variables.cc spec.cc validation.cc USES common proto_launch)
