muster_library(agent_launch caches.cc ports.cc reach.cc replica.cc replicas.cc USES agent_inventory proto_agent)
