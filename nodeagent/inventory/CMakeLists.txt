muster_library(agent_inventory driver.cc gpu_monitor.cc inventory.cc topology.cc
               USES common_net proto_node
               HIDES ${CMAKE_DL_LIBS} agent_contract common_logging dep::hwloc)
