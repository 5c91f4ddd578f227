muster_library(scheduler_policy board.cc closeness.cc demand.cc explain.cc forecast.cc growth.cc ledger.cc order.cc pass.cc
               permits.cc placement.cc policy.cc preemption.cc quotas.cc reservation.cc rooms.cc rules.cc shortfall.cc
               step_layout.cc suggestions.cc supply.cc
               USES jobspec_model proto_node proto_explanation)
