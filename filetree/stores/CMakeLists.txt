muster_library(filetree_stores bucket.cc bucket_files.cc curl.cc object_store.cc
               USES filetree_trees proto_storage
               HIDES common_net dep::boost dep::curl)
