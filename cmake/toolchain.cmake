set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Headers take most of the compiler's and the linter's time, so a target's files share them. Their private
# names must therefore differ.
option(CMAKE_UNITY_BUILD "Compile several files of a target as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2")

# The prefix map lets checkouts at different paths share ccache's results.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong
                    -ffunction-sections -fdata-sections -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(-Wl,--gc-sections -Wl,--as-needed -Wl,-z,relro -Wl,-z,now)
include_directories(${PROJECT_SOURCE_DIR})

add_library(glibc_2_34 OBJECT EXCLUDE_FROM_ALL cmake/glibc_2_34.cc)
add_library(sanitizer_defaults OBJECT EXCLUDE_FROM_ALL cmake/sanitizer_defaults.cc)
if(MUSTER_SANITIZE)
  # Unoptimised, it builds three times as fast. NDEBUG stays, as protobuf's archive was built with it.
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=${MUSTER_SANITIZE} -fno-sanitize-recover=all $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  # With this macro, protobuf's headers lay classes out differently from its archive.
  add_compile_options(-U__SANITIZE_THREAD__)
  add_link_options(-fsanitize=${MUSTER_SANITIZE} -rdynamic)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold HAVE_MOLD)
if(HAVE_MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# muster_library(NAME SOURCES... [USES targets...] [HIDES targets...]): what it HIDES stays out of its headers.
function(muster_library name)
  cmake_parse_arguments(ARG "" "" "USES;HIDES" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_HIDES})
endfunction()

# muster_embed(OUTPUT DIR FILES...) writes `{"name", "text"},` for each of those files of DIR.
function(muster_embed output dir)
  set(entries "")
  cmake_path(ABSOLUTE_PATH dir)
  foreach(file ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${dir}/${file})
    file(READ ${dir}/${file} text)
    cmake_path(GET file FILENAME name)
    string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@entries@" @ONLY)
endfunction()

# Only glibc is linked dynamically: every further library costs start-up time, and a package on each node.
function(muster_program name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_USES})
  if(MUSTER_SANITIZE)
    target_link_libraries(${name} PRIVATE sanitizer_defaults)
  else()
    target_link_libraries(${name} PRIVATE glibc_2_34)
  endif()
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()
