muster_library(scheduler_config config.cc hooks.cc notify_settings.cc rules_keys.cc shared_config.cc
               USES common_net scheduler_core
               HIDES filetree_stores jobspec_formats)
