muster_library(agent_saving agent_blobs.cc capture.cc cut_short.cc dir_watcher.cc files_ending.cc mapped_files.cc pace.cc
               round_listener.cc save_uploader.cc saver.cc tracker.cc
               USES apiclient filetree_saves proto_files_api proto_storage_api proto_supervisor
               HIDES agent_contract)
