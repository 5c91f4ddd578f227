muster_library(scheduler_store store.cc USES common proto_store HIDES dep::rocksdb Threads::Threads)
