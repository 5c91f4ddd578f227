muster_library(jobspec_model advice.cc array.cc cluster_variables.cc constraint.cc coordinator_variables.cc
               data.cc dependency.cc gpus.cc hostlist.cc inheritance.cc mpi_variables.cc notify.cc output_pattern.cc
               ray_variables.cc runtimes.cc slurm_components.cc
               slurm_shape.cc slurm_variables.cc spec.cc torch_variables.cc validation.cc
               USES common_base proto_launch
               HIDES filetree_saves joblog)
