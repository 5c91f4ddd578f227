muster_library(scheduler_tuning cmaes.cc gp.cc gp_model.cc hyperband.cc pbt.cc space.cc stopping.cc study.cc
               suggest.cc tpe.cc
               USES common_base dep::eigen proto_store
               HIDES dep::boost jobspec_search)
set_target_properties(scheduler_tuning PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
