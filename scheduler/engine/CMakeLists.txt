muster_library(scheduler_engine disk_guard.cc engine.cc idempotency.cc
               USES common_net scheduler_core scheduler_store
               HIDES common_logging common_os)
