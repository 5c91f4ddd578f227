muster_library(scheduler_tuning cmaes.cc gp.cc gp_model.cc hyperband.cc space.cc study.cc suggest.cc tpe.cc stopping.cc
               USES jobspec_search proto_store HIDES dep::boost dep::eigen)
set_target_properties(scheduler_tuning PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
