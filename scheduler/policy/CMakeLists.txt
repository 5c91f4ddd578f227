muster_library(scheduler_policy calendar.cc demand.cc explain.cc forecast.cc free_map.cc gpu_affinity.cc
               growth.cc ledger.cc order.cc overtaking.cc pass.cc placement.cc policy.cc preemption.cc
               queue_access.cc queue_state.cc quotas.cc reservation.cc rules.cc run_times.cc shortfall.cc
               step_layout.cc suggestions.cc supply.cc
               USES jobspec_model proto_explanation proto_node proto_upkeep)
