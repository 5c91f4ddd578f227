muster_embed(signatures.inc . signatures.yaml)
muster_library(scheduler_diagnosis cause.cc rhythm.cc signatures.cc stacks.cc stragglers.cc traceback.cc
               USES jobspec_model proto_node HIDES common_yaml dep::re2)
target_include_directories(scheduler_diagnosis PRIVATE ${PROJECT_BINARY_DIR})
