find_package(Threads REQUIRED)
find_program(PROTOC protoc REQUIRED)

# muster_dependency(NAME HEADER libraries...) defines dep::NAME, from archives where they exist.
function(muster_dependency name header)
  find_path(${name}_INCLUDE ${header} REQUIRED)
  add_library(dep::${name} INTERFACE IMPORTED)
  target_include_directories(dep::${name} INTERFACE ${${name}_INCLUDE})
  foreach(library ${ARGN})
    find_library(${library}_LIBRARY NAMES lib${library}.a ${library} REQUIRED)
    target_link_libraries(dep::${name} INTERFACE ${${library}_LIBRARY})
  endforeach()
endfunction()

muster_dependency(boost boost/url.hpp) # Boost.URL came with 1.81, the oldest release that will do.
muster_dependency(curl curl/curl.h) # Loaded only when a bucket is used.
muster_dependency(eigen eigen3/Eigen/Core)
muster_dependency(fmt fmt/core.h)
muster_dependency(hwloc hwloc.h hwloc)
muster_dependency(ncurses curses.h ncursesw tinfo)
muster_dependency(openssl openssl/ssl.h ssl crypto z zstd)
find_path(pmix_INCLUDE pmix_server.h PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/pmix2/include REQUIRED)
muster_dependency(pmix pmix_server.h) # Loaded only when srun starts Open MPI's ranks.
muster_dependency(protobuf google/protobuf/message.h protobuf z)
muster_dependency(rocksdb rocksdb/db.h rocksdb snappy lz4 zstd bz2 z)
muster_dependency(spdlog spdlog/logger.h)
muster_dependency(yaml yaml-cpp/yaml.h yaml-cpp)
muster_dependency(zlib zlib.h z)
muster_dependency(zstd zstd.h zstd)

target_link_libraries(dep::openssl INTERFACE ${CMAKE_DL_LIBS})
target_compile_definitions(dep::openssl INTERFACE OPENSSL_API_COMPAT=10101) # For SHA256_Init.
target_compile_definitions(dep::yaml INTERFACE YAML_CPP_STATIC_DEFINE)
# Some builds of RocksDB use io_uring.
find_library(URING_LIBRARY NAMES liburing.a uring)
if(URING_LIBRARY)
  target_link_libraries(dep::rocksdb INTERFACE ${URING_LIBRARY})
endif()
# Debian's archive of hwloc needs libudev, of which there is none.
find_library(UDEV_LIBRARY NAMES udev libudev.so.1)
if(UDEV_LIBRARY)
  target_link_libraries(dep::hwloc INTERFACE ${UDEV_LIBRARY})
endif()

# Since 2023 RE2 needs dozens of Abseil's libraries, which only pkg-config can name.
find_path(re2_INCLUDE re2/re2.h REQUIRED)
file(STRINGS ${re2_INCLUDE}/re2/re2.h re2_ABSEIL REGEX "#include \"absl/")
if(re2_ABSEIL)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
  muster_dependency(re2 re2/re2.h)
  target_link_libraries(dep::re2 INTERFACE PkgConfig::RE2)
else()
  muster_dependency(re2 re2/re2.h re2)
endif()

find_library(SSH_LIBRARY NAMES libssh.so REQUIRED)
muster_dependency(ssh libssh/libssh.h)
target_link_libraries(dep::ssh INTERFACE ${SSH_LIBRARY})
