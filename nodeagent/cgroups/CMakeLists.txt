muster_library(agent_cgroups cgroup.cc device_filter.cc root.cc USES common proto_supervisor)
