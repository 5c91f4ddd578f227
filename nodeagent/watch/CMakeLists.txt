muster_library(agent_watch disk_watch.cc health_check.cc peer_watch.cc process_scan.cc shm_watch.cc stack.cc
               survivor_watch.cc unlinked_files.cc watcher.cc
               USES agent_launch
               HIDES common_logging)
