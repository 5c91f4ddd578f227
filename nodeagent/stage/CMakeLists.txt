muster_library(agent_stage container.cc container_devices.cc left_out.cc python_env.cc replica_files.cc
               stage_context.cc stager.cc
               USES agent_contract agent_gpus agent_saving
               HIDES common_config joblog)
