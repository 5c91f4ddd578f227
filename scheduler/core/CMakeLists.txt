muster_library(scheduler_core accounts.cc admission.cc arrays.cc attempts.cc core.cc elastic.cc gate.cc goodput.cc
               gpus.cc health.cc jobs.cc leftovers.cc nodes.cc orders.cc replicas.cc requests.cc retries.cc saves.cc
               state.cc steps.cc verdict.cc
               USES scheduler_diagnosis scheduler_policy proto_agent proto_store)
