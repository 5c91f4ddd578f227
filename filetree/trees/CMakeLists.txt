muster_library(filetree_trees blob_cache.cc data_set.cc destination.cc git.cc ignore.cc links.cc pattern.cc project.cc source.cc tree.cc
               unpacker.cc
               USES common_os proto_files
               HIDES common_net dep::zlib dep::zstd)
