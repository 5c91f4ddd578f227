muster_library(agent_contract cache_entry.cc descendants.cc exec_environment.cc fork_server.cc gpu_variables.cc jobs_unit.cc
               mount_point.cc packages.cc port_claim.cc processes.cc replica_dir.cc run_capture.cc shared_shm.cc
               site_scripts.cc spawn.cc
               USES joblog agent_cgroups filetree_saves)
