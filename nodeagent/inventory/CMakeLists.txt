muster_library(agent_inventory inventory.cc topology.cc USES common_os proto_gpu_helper HIDES dep::hwloc)
