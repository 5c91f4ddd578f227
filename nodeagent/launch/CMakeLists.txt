muster_library(agent_launch ports.cc replica.cc replicas.cc USES common_log common_net proto_agent replica_dir)
