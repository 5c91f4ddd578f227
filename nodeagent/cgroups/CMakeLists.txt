muster_library(agent_cgroups cgroup.cc device_filter.cc own.cc root.cc USES common_os proto_supervisor)
