muster_library(scheduler_core attempts.cc core.cc gpus.cc jobs.cc leftovers.cc nodes.cc orders.cc replicas.cc requests.cc state.cc verdict.cc
               USES scheduler_policy proto_agent proto_store)
