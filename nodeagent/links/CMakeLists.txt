muster_library(agent_links leader_watch.cc link.cc log_shipper.cc step_io_link.cc submit_socket.cc unsent_files.cc
               USES agent_launch
               HIDES common_logging common_proto joblog)
