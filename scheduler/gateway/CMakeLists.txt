muster_library(scheduler_gateway gateway.cc request_filter.cc tunnel.cc USES scheduler_api HIDES dep::boost dep::openssl)
# As in common/net.
target_compile_options(scheduler_gateway PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-array-bounds>)
