muster_library(jobspec_formats begin.cc draft.cc options.cc sbatch.cc script.cc slurm_job.cc slurm_options.cc
               slurm_values.cc submission.cc yaml_spec.cc
               USES jobspec_model common_flags HIDES common_yaml)
