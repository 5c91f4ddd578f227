muster_library(agent_upkeep rebooter.cc ssh_access.cc USES agent_config HIDES common_logging)
