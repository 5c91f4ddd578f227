find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(muster-tests
  scenarios/scenario_test.cc scenarios/world.cc
  unit/common_test.cc unit/jobspec_test.cc unit/logs_test.cc unit/node_test.cc unit/placement_test.cc
  unit/store_test.cc)
target_link_libraries(muster-tests PRIVATE agent_inventory agent_launch client_cli common_yaml scheduler_server
                      dep::rocksdb GTest::gmock GTest::gtest_main)
# Optimising test macros takes long and gains nothing.
target_compile_options(muster-tests PRIVATE -O0 -U_FORTIFY_SOURCE)
gtest_discover_tests(muster-tests WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)
