muster_library(agent_launch caches.cc gpu_plan.cc link_probe.cc parking.cc ports.cc replica.cc replicas.cc
               USES agent_contract agent_gpus agent_inventory proto_agent
               HIDES common_logging)
