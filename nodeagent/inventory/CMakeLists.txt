muster_library(agent_inventory inventory.cc USES common proto_node)
