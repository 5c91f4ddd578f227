muster_library(scheduler_store batch.cc commit_log.cc rocksdb_database.cc store.cc upgrade.cc
               USES common_base proto_store
               HIDES common_logging dep::rocksdb filetree_saves)
