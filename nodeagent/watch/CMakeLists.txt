muster_library(agent_watch capture.cc census.cc health_check.cc stack.cc watcher.cc USES agent_launch)
