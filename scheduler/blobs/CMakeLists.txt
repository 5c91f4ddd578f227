muster_library(scheduler_blobs blob_files.cc blob_store.cc blob_uses.cc collector.cc copy_set_files.cc file_mover.cc
               file_stores.cc inherit.cc listing.cc merge.cc save_builder.cc split_tree.cc tree_cache.cc
               USES filetree_saves filetree_stores proto_api proto_files_api proto_peers scheduler_mirror)
