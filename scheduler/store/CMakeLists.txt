muster_library(scheduler_store batch.cc references.cc commit_log.cc rocksdb_database.cc sealed_database.cc store.cc
               store_key.cc unfinished_jobs.cc upgrade.cc
               USES common_base proto_store
               HIDES common_logging common_net dep::rocksdb filetree_saves)
