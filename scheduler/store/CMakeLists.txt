muster_library(scheduler_store batch.cc store.cc upgrade.cc USES common proto_store HIDES common_log dep::rocksdb Threads::Threads)
