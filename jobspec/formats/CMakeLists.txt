muster_library(jobspec_formats draft.cc options.cc script.cc submission.cc yaml_spec.cc
               USES jobspec_model common_flags HIDES common_yaml)
