muster_library(agent_stage conda_env.cc container.cc container_devices.cc env_cache.cc left_out.cc python_env.cc
               replica_files.cc stage_context.cc stager.cc uv_env.cc
               USES agent_contract agent_gpus agent_saving
               HIDES common_config joblog)
