muster_library(scheduler_core accounts.cc admission.cc arrays.cc attempts.cc core.cc gate.cc gpus.cc jobs.cc leftovers.cc nodes.cc
               orders.cc replicas.cc requests.cc state.cc steps.cc verdict.cc
               USES scheduler_policy proto_agent proto_store)
