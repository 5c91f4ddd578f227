muster_library(common_trees destination.cc ignore.cc source.cc tree.cc USES common proto_files HIDES common_net dep::zstd)
