muster_library(agent_enrol identity.cc membership.cc
               USES agent_config
               HIDES common_daemon common_logging proto_api)
