muster_library(agent_stage container.cc python_env.cc renames.cc results.cc stager.cc workshop.cc
               USES client_api replica_dir HIDES common_yaml)
