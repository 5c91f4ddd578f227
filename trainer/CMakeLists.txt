# It shares no code with the rest of Muster, whose protobuf would clash with libtorch's.
cmake_minimum_required(VERSION 3.22)
project(muster_trainer LANGUAGES CXX)

set(TORCH_DIR "" CACHE PATH "libtorch, or site-packages/torch. Without it, only muster-reducer is built.")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong)
include_directories(${PROJECT_SOURCE_DIR})
find_package(Threads REQUIRED)
find_library(CRYPTO_LIBRARY NAMES libcrypto.a crypto REQUIRED)

add_library(wire STATIC reducer/client.cc reducer/socket.cc reducer/wire.cc)
target_link_libraries(wire PUBLIC ${CRYPTO_LIBRARY} ${CMAKE_DL_LIBS} Threads::Threads)

add_executable(muster-reducer reducer/main.cc reducer/server.cc reducer/session.cc reducer/sum.cc)
target_link_libraries(muster-reducer PRIVATE wire)
target_link_options(muster-reducer PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(wire muster-reducer PROPERTIES UNITY_BUILD ON)
install(TARGETS muster-reducer RUNTIME DESTINATION bin)

if(NOT TORCH_DIR)
  return()
endif()

# Torch's own CMake package wants a whole CUDA toolkit. Its wheel brings all that is needed beside it.
find_path(STB_INCLUDE stb_image.h PATH_SUFFIXES stb REQUIRED)
find_path(GLOO_INCLUDE gloo/algorithm.h HINTS ${TORCH_DIR}/include REQUIRED)
find_package(ZLIB REQUIRED)
add_executable(muster-trainer app/bench.cc app/checkpoint.cc app/data.cc app/images.cc app/main.cc app/models.cc
               app/options.cc app/train.cc parallel/data_parallel.cc parallel/group.cc parallel/reducers.cc)
# Torch's headers take half a minute, however little follows them.
set_target_properties(muster-trainer PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(app/images.cc app/options.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(muster-trainer PRIVATE -O1)
target_include_directories(muster-trainer SYSTEM PRIVATE ${TORCH_DIR}/include ${TORCH_DIR}/include/torch/csrc/api/include
                           ${STB_INCLUDE} ${GLOO_INCLUDE})
target_compile_definitions(muster-trainer PRIVATE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_directories(muster-trainer PRIVATE ${TORCH_DIR}/lib)
target_link_libraries(muster-trainer PRIVATE wire ZLIB::ZLIB torch_cpu c10)
target_link_options(muster-trainer PRIVATE -Wl,--allow-shlib-undefined)

if(EXISTS ${TORCH_DIR}/lib/libtorch_cuda.so)
  file(GLOB wheels ${TORCH_DIR}/../nvidia/cu[0-9]* ${TORCH_DIR}/../nvidia/nccl)
  find_path(CUDA_INCLUDE crt/host_config.h HINTS ${wheels} /usr/local/cuda PATH_SUFFIXES include REQUIRED)
  find_path(NCCL_INCLUDE nccl.h HINTS ${wheels} /usr/local/cuda PATH_SUFFIXES include REQUIRED)
  target_include_directories(muster-trainer SYSTEM PRIVATE ${CUDA_INCLUDE} ${CUDA_INCLUDE}/cccl ${NCCL_INCLUDE})
  target_compile_definitions(muster-trainer PRIVATE USE_C10D_NCCL)
  target_link_libraries(muster-trainer PRIVATE torch_cuda c10_cuda)
endif()
