muster_library(agent_watch health_check.cc process_scan.cc run_capture.cc stack.cc watcher.cc
               USES agent_launch)
