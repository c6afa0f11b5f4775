# Instruments every target with FUSELINE_SANITIZERS.

# Every build declares these, so that the linter has their compile commands.
add_library(fuseline_sanitizer_options OBJECT EXCLUDE_FROM_ALL options.cc)
target_link_libraries(fuseline_sanitizer_options PRIVATE fuseline_options)
target_compile_definitions(fuseline_sanitizer_options PRIVATE
                           FUSELINE_REPORTS="${PROJECT_BINARY_DIR}/reports/report")
add_library(fuseline_tsan_hooks OBJECT EXCLUDE_FROM_ALL copies.cc locks.cc)
target_link_libraries(fuseline_tsan_hooks PRIVATE fuseline_options gRPC::grpc++ ${CMAKE_DL_LIBS})
target_link_options(fuseline_tsan_hooks INTERFACE
                    LINKER:--wrap=__tsan_memcpy,--wrap=__tsan_memmove,--wrap=__tsan_memset
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT FUSELINE_SANITIZERS)
  return()
endif()

function(list_targets folder result)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder ${subfolders})
    list_targets(${subfolder} below)
    list(APPEND targets ${below})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# It must follow -Wpedantic, so SHELL keeps CMake from dropping it as a duplicate.
target_compile_options(fuseline_options INTERFACE SHELL:-Wno-nullability-extension)

function(instrument_targets)
  set(hooks fuseline_sanitizer_options)
  if(FUSELINE_SANITIZERS STREQUAL thread)
    list(APPEND hooks fuseline_tsan_hooks)
    # The other tests are about arithmetic.
    get_target_property(sources fuseline-tests SOURCES)
    list(FILTER sources EXCLUDE REGEX "/tests/(cases|graph|kernels|operators)/[a-z_]+_test.cc$")
    set_target_properties(fuseline-tests PROPERTIES SOURCES "${sources}")
  endif()

  # Reading these is most of the work of compiling a file.
  set(prelude ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/prelude.h)
  set(headers ${prelude} <algorithm> <filesystem> <fstream> <future> <map> <random> <set> <thread>
      <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/log/check.h>
      <absl/log/log.h> <absl/status/statusor.h> <absl/strings/cord.h> <absl/strings/str_format.h>
      <absl/strings/str_join.h> <absl/strings/str_split.h> <google/protobuf/map_field.h>
      <google/protobuf/message.h> <grpcpp/grpcpp.h>)
  target_precompile_headers(fuseline_health PRIVATE ${headers})
  target_precompile_headers(fuseline_test_support PRIVATE ${headers})
  target_precompile_headers(fuseline-tests PRIVATE ${headers} <fuseline/v1/service.pb.h>
                            <gmock/gmock.h>)

  list_targets(${PROJECT_SOURCE_DIR} targets)
  list(REMOVE_ITEM targets fuseline_sanitizer_options fuseline_tsan_hooks)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    get_target_property(own_headers ${target} PRECOMPILE_HEADERS)
    if(type MATCHES "INTERFACE_LIBRARY|UTILITY")
      continue()
    elseif(type MATCHES "MODULE_LIBRARY|SHARED_LIBRARY")
      target_compile_options(${target} PRIVATE "SHELL:-include ${prelude}")
    elseif(NOT own_headers)
      # The precompiled header suits only the code of programs.
      set_property(TARGET ${target} PROPERTY POSITION_INDEPENDENT_CODE)
      target_precompile_headers(${target} REUSE_FROM fuseline_health)
    endif()
    if(type STREQUAL EXECUTABLE)
      target_link_libraries(${target} PRIVATE ${hooks})
      target_link_options(${target} PRIVATE -fsanitize=${FUSELINE_SANITIZERS})
    endif()
    if(target STREQUAL fuseline_test_support)
      # The references are long loops, and no part of the product.
      target_compile_options(${target} PRIVATE -O2)
    else()
      target_compile_options(${target} PRIVATE -fsanitize=${FUSELINE_SANITIZERS}
                             -fno-sanitize-recover=all)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL instrument_targets)
