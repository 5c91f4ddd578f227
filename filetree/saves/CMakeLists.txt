muster_library(filetree_saves file_names.cc path_choice.cc stored_changes.cc tickets.cc USES filetree_trees proto_store proto_peers
               HIDES common_net)
