muster_library(common_net address.cc channel.cc event_loop.cc http.cc http_client.cc http_server.cc pki.cc
               relay_filter.cc relay_port.cc seal.cc stream.cc tls.cc tls_stream.cc
               USES Threads::Threads common_os dep::boost dep::openssl
               HIDES common_logging)
# GCC sees through Beast's buffer iterators well enough to warn, but not well enough to be right.
target_compile_options(common_net PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-array-bounds>)
