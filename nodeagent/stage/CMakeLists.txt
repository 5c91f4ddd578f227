muster_library(agent_stage baseline.cc cached_set.cc conda_env.cc container.cc container_devices.cc data_sets.cc
               downloads.cc env_cache.cc env_seal.cc gang_build.cc image.cc left_out.cc podman.cc python_env.cc
               replica_files.cc reverting.cc save_stock.cc squashfs.cc stage_context.cc stager.cc temporary_dirs.cc uv_env.cc
               USES agent_contract agent_gpus agent_saving
               HIDES common_config filetree_stores joblog)
