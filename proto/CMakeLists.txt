# Generated code is a target of its own: our warnings and linters do not apply to it.
function(add_service_library target service)
  add_library(${target} STATIC ${service} ${ARGN})
  target_link_libraries(${target} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
  protobuf_generate(TARGET ${target} LANGUAGE cpp)
  protobuf_generate(TARGET ${target} PROTOS ${service} LANGUAGE grpc
                    GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
                    PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
endfunction()

add_service_library(fuseline_api fuseline/v1/service.proto fuseline/v1/graph.proto
                    fuseline/v1/tensor.proto)

add_library(fuseline_proto STATIC status_codec.cc tensor_codec.cc transport.cc wire.cc)
target_link_libraries(fuseline_proto PUBLIC fuseline_api fuseline_tensor absl::synchronization)

if(NOT FUSELINE_BUILD_SERVER)
  return()
endif()

if(FUSELINE_SANITIZERS)
  add_library(fuseline_allocator INTERFACE) # A sanitizer brings its own.
else()
  add_library(fuseline_allocator OBJECT allocator.cc)
  target_link_libraries(fuseline_allocator PUBLIC mimalloc PRIVATE fuseline_options)
endif()

# Not for the SDK: a client's program may well link other copies.
add_service_library(fuseline_oip inference/inference.proto)
add_library(fuseline_health STATIC grpc/health/v1/health.proto)
target_link_libraries(fuseline_health PUBLIC protobuf::libprotobuf)
target_include_directories(fuseline_health SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
protobuf_generate(TARGET fuseline_health LANGUAGE cpp)
