muster_library(common_os files.cc process.cc unix_socket.cc USES common_base)
