muster_library(agent_saving capture.cc cut_short.cc dir_watcher.cc files_ending.cc pace.cc round_listener.cc saver.cc
               shipper.cc tracker.cc USES client_api proto_supervisor)
