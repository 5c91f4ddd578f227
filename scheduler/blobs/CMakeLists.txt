muster_library(scheduler_blobs blob_files.cc blob_store.cc inherit.cc listing.cc merge.cc save_builder.cc
               USES filetree_saves proto_api proto_files_api)
