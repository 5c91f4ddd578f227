muster_library(common_saves file_names.cc path_choice.cc stored_changes.cc USES common_trees proto_saves)
