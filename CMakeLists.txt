cmake_minimum_required(VERSION 3.28)
project(Fuseline VERSION 0.1.0 LANGUAGES C CXX)

option(FUSELINE_BUILD_SERVER "Build the server and the tool, and not just the SDK" ${PROJECT_IS_TOP_LEVEL})
option(FUSELINE_BUILD_TESTS "Build the tests and benchmarks" ${FUSELINE_BUILD_SERVER})
set(FUSELINE_SANITIZERS "" CACHE STRING "What to pass to -fsanitize; needs Clang and the tests")
option(FUSELINE_FUZZ "Instrument the libraries and link the fuzzers; needs Clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Packages disagree on this, so a second run of CMake would change the flags and rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)

find_package(Protobuf CONFIG REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
if(FUSELINE_BUILD_SERVER)
  foreach(package CLI11 hdr_histogram mimalloc ONNX prometheus-cpp re2)
    find_package(${package} CONFIG REQUIRED)
  endforeach()
  find_package(OpenCL REQUIRED)
  find_package(OpenSSL REQUIRED)
  # Its own target would bring compression and a TLS client too.
  find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
endif()

# What every target is compiled with.
add_library(fuseline_options INTERFACE)
target_include_directories(fuseline_options INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_definitions(fuseline_options INTERFACE ABSL_DEFINE_UNQUALIFIED_STATUS_MACROS
                                                      FUSELINE_VERSION="${PROJECT_VERSION}")
# Designated initializers leave fields at their defaults on purpose, and GCC mistakes the inline
# storage of Abseil's containers for uninitialized memory.
target_compile_options(fuseline_options INTERFACE -Wall -Wextra -Wpedantic -Wshadow
                       -Wno-missing-field-initializers
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# Each folder links only the folders below it, so a dependency that points upward fails to link.
add_subdirectory(graph)
add_subdirectory(proto)
if(FUSELINE_BUILD_SERVER)
  add_subdirectory(files)
  add_subdirectory(kernels)
  add_subdirectory(worker)
  add_subdirectory(server)
endif()
add_subdirectory(client)
if(FUSELINE_BUILD_TESTS)
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(demo)
  add_subdirectory(tests/sanitizers)
endif()
if(FUSELINE_BUILD_TESTS OR FUSELINE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
