muster_library(agent_inventory driver.cc gpu_monitor.cc inventory.cc topology.cc USES common_log common_net proto_node replica_dir
               HIDES dep::hwloc ${CMAKE_DL_LIBS})
