muster_library(scheduler_blobs blob_store.cc merge.cc USES common_trees proto_api proto_store)
