muster_library(scheduler_views experiment_views.cc file_views.cc overview.cc queue_forecast.cc recovery_views.cc
               redaction.cc reservation_views.cc views.cc
               USES proto_console_api proto_sharing_api proto_tuning_api scheduler_auth scheduler_blobs
                    scheduler_tuning
               HIDES jobspec_search)
