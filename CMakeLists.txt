cmake_minimum_required(VERSION 3.22)
project(muster VERSION 0.2.0 LANGUAGES CXX)

option(MUSTER_TESTS "Build the tests" ON)

set(MUSTER_SANITIZE "" CACHE STRING "What -fsanitize gets")

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(joblog)
add_subdirectory(filetree)
add_subdirectory(apiclient)
add_subdirectory(jobspec)
add_subdirectory(scheduler)
add_subdirectory(nodeagent)
add_subdirectory(client)
add_subdirectory(bench)

# Without TORCH_DIR this is only muster-reducer, which every node gets.
add_subdirectory(trainer reducer)
set_target_properties(muster-reducer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT MUSTER_SANITIZE)
  target_link_libraries(muster-reducer PRIVATE glibc_2_34)
endif()

add_custom_target(programs DEPENDS muster muster-scheduler muster-agent muster-supervisor muster-ssh muster-reducer)
include(cmake/install.cmake)

if(MUSTER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
