muster_library(common_os checksum.cc files.cc process.cc unix_socket.cc USES common_base HIDES dep::zlib)
