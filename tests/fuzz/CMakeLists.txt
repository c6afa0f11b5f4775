set(fuzzers npy onnx plan request)

if(NOT FUSELINE_FUZZ)
  add_executable(fuseline-fuzz-seeds EXCLUDE_FROM_ALL seeds.cc ../operators/random_graph.cc)
  target_link_libraries(fuseline-fuzz-seeds PRIVATE fuseline_files fuseline_oip
                        fuseline_test_support)
  target_compile_options(fuseline-fuzz-seeds PRIVATE -O0)

  # Never built: it gives the linter their compile commands.
  list(TRANSFORM fuzzers APPEND _fuzzer.cc)
  add_library(fuseline_fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzers} mutate.cc plan_checks.cc)
  target_link_libraries(fuseline_fuzzers PRIVATE fuseline_oip fuseline_server ONNX::onnx_proto)
  return()
endif()

# Generated code is left alone: its coverage would only lead a fuzzer through protobuf's parser.
target_compile_options(fuseline_options INTERFACE
                       -fsanitize=fuzzer-no-link,address,undefined,float-cast-overflow
                       -fno-sanitize-recover=all -fno-omit-frame-pointer -Wno-nullability-extension
                       "SHELL:-include ${PROJECT_SOURCE_DIR}/tests/sanitizers/prelude.h")
target_link_options(fuseline_options INTERFACE -fsanitize=address,undefined)
target_compile_definitions(fuseline_options INTERFACE _GLIBCXX_ASSERTIONS)

# The mutator is not under test, so it is not instrumented.
add_library(fuseline_mutate STATIC mutate.cc)
target_include_directories(fuseline_mutate PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fuseline_mutate PUBLIC protobuf::libprotobuf)

# Of the server, only the decoders.
set(decoders call.cc decode_graph.cc decode_operator.cc graph_model.cc limits.cc
    oip/decode.cc oip/shared_memory.cc oip/tensors.cc registry.cc)
list(TRANSFORM decoders PREPEND ${PROJECT_SOURCE_DIR}/server/)
add_library(fuseline_fuzzed STATIC ${decoders} plan_checks.cc)
target_link_libraries(fuseline_fuzzed PUBLIC fuseline_files fuseline_kernels fuseline_mutate
                      fuseline_oip OpenSSL::Crypto absl::check re2::re2)

foreach(name ${fuzzers})
  add_executable(fuzz-${name} ${name}_fuzzer.cc)
  target_link_libraries(fuzz-${name} PRIVATE fuseline_fuzzed)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_libraries(fuzz-onnx PRIVATE fuseline_onnx ONNX::onnx ONNX::onnx_proto)
