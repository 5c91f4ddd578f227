find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(muster-tests
  scenarios/scenario_test.cc scenarios/world.cc
  unit/common_test.cc unit/jobspec_test.cc unit/logs_test.cc unit/metrics_test.cc unit/node_test.cc
  unit/order_test.cc unit/placement_test.cc unit/pmi_test.cc unit/policy_test.cc unit/search_test.cc unit/slurm_test.cc unit/store_test.cc
  unit/replication_test.cc unit/saves_test.cc unit/study_test.cc unit/trees_test.cc unit/admin_test.cc unit/diagnosis_test.cc)
target_link_libraries(muster-tests PRIVATE agent_config agent_launch agent_pmi agent_watch client_cli_dispatch client_doctor client_host client_qualify common_proto
                      filetree_saves filetree_stores jobspec_formats scheduler_daemon dep::rocksdb GTest::gmock GTest::gtest_main)
if(MUSTER_SANITIZE)
  target_link_libraries(muster-tests PRIVATE sanitizer_defaults)
endif()
# Optimising test macros takes long and gains nothing.
target_compile_options(muster-tests PRIVATE -O0 -U_FORTIFY_SOURCE)
gtest_discover_tests(muster-tests WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)

add_executable(muster-simulator
  simulator/data_invariants.cc simulator/executor.cc simulator/invariants.cc simulator/main.cc
  simulator/node.cc simulator/node_fence.cc simulator/node_files.cc simulator/node_steps.cc simulator/scheduler.cc simulator/simulation.cc
  simulator/standby.cc simulator/truth.cc simulator/upkeep_invariants.cc simulator/users.cc)
target_link_libraries(muster-simulator PRIVATE common_config common_logging scheduler_daemon)
if(MUSTER_SANITIZE)
  target_link_libraries(muster-simulator PRIVATE sanitizer_defaults)
  # It runs many times slower there.
  add_test(NAME Simulator COMMAND muster-simulator --seeds 100)
else()
  add_test(NAME Simulator COMMAND muster-simulator --seeds 1000)
endif()

muster_library(fuzz_targets fuzz/node_targets.cc fuzz/targets.cc
               USES agent_config agent_loggers agent_pmi client_slurm common_proto filetree_stores joblog jobspec_formats proto_api
               scheduler_config scheduler_metrics scheduler_replay scheduler_replication scheduler_tuning)
target_sources(muster-tests PRIVATE fuzz/mutation_test.cc)
target_link_libraries(muster-tests PRIVATE fuzz_targets)
add_executable(muster-fuzz EXCLUDE_FROM_ALL fuzz/entry.cc)
target_link_libraries(muster-fuzz PRIVATE fuzz_targets)
target_link_options(muster-fuzz PRIVATE -fsanitize=fuzzer)

add_library(stand-in-nvml SHARED nvml/stand_in.cc)
set_target_properties(stand-in-nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY nvml)
add_library(stand-in-cuda SHARED nvml/cuda.cc)
set_target_properties(stand-in-cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY nvml)
add_dependencies(stand-in-nvml stand-in-cuda)
add_dependencies(muster-tests stand-in-nvml)
