muster_library(scheduler_policy closeness.cc first_come.cc placement.cc shortfall.cc step_layout.cc supply.cc USES jobspec_model proto_node)
