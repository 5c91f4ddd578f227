muster_library(agent_stage container.cc left_out.cc python_env.cc replica_files.cc stager.cc workshop.cc
               USES agent_saving replica_dir HIDES common_yaml)
