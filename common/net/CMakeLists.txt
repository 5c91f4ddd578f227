muster_library(common_net address.cc channel.cc event_loop.cc http.cc http_client.cc http_server.cc pki.cc tls.cc
               USES common HIDES common_log dep::boost dep::openssl Threads::Threads)
# GCC sees through Beast's buffer iterators well enough to warn, but not well enough to be right.
target_compile_options(common_net PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-array-bounds>)
