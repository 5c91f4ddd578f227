muster_library(agent_doctor doctor_probe.cc self_check.cc USES agent_config HIDES agent_watch)
