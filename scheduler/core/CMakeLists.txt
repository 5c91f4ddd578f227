muster_library(scheduler_core admission.cc arrays.cc attempts.cc core.cc dependencies.cc elastic.cc fences.cc goodput.cc
               gpus.cc health.cc jobs.cc late_logs.cc leftovers.cc nodes.cc orders.cc peers.cc reboots.cc recall.cc replicas.cc
               requests.cc reservations.cc retries.cc saves.cc spares.cc state.cc steps.cc
               usage_accounting.cc users.cc verdict.cc
               USES jobspec_launch proto_agent scheduler_diagnosis scheduler_policy
               HIDES filetree_saves)
