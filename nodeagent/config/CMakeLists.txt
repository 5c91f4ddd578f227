muster_library(agent_config config.cc USES agent_launch HIDES common_config)
