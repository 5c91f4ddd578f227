muster_library(scheduler_views experiment_views.cc file_views.cc overview.cc queue_forecast.cc views.cc
               USES proto_console_api proto_sharing_api proto_tuning_api scheduler_blobs scheduler_engine
                    scheduler_tuning
               HIDES jobspec_search)
