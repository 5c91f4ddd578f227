muster_embed(signatures.inc . signatures.yaml)
muster_library(scheduler_diagnosis cause.cc gpu_waits.cc signatures.cc stacks.cc stall_detector.cc stragglers.cc
               traceback.cc
               USES common_config proto_job proto_node
               HIDES dep::re2 jobspec_model)
target_include_directories(scheduler_diagnosis PRIVATE ${PROJECT_BINARY_DIR})
