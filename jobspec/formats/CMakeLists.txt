muster_library(jobspec_formats begin.cc draft.cc job_settings.cc options.cc presets.cc sbatch.cc script.cc slurm_job.cc
               slurm_options.cc slurm_values.cc submission.cc tune_keys.cc whole_spec.cc yaml_spec.cc
               manifests/experiment.cc manifests/fields.cc manifests/manifest.cc manifests/operator_job.cc
               manifests/pod.cc manifests/quantity.cc manifests/train_job.cc manifests/vertex_job.cc
               USES common_config common_os jobspec_model proto_api
               HIDES common_proto joblog jobspec_search)
