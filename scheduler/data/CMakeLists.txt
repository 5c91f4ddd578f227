muster_library(scheduler_data blobs.cc chains.cc data_sources.cc fair_workers.cc job_files.cc job_logs.cc job_metrics.cc lookups.cc retention.cc
               save_merger.cc save_rounds.cc
               USES proto_storage_api scheduler_auth scheduler_blobs scheduler_logs scheduler_metrics
               HIDES common_logging)
