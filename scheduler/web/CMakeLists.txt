# The scheduler carries the console's files as they are.
file(GLOB names RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/console CONFIGURE_DEPENDS console/*)
muster_embed(console.inc console ${names})
muster_library(scheduler_web pages.cc USES common_net)
target_include_directories(scheduler_web PRIVATE ${PROJECT_BINARY_DIR})
