# Generated code is a target of its own: our warnings and linters do not apply to it.
add_library(fuseline_api STATIC fuseline/v1/graph.proto fuseline/v1/service.proto
            fuseline/v1/tensor.proto)
target_link_libraries(fuseline_api PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(fuseline_api SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
protobuf_generate(TARGET fuseline_api LANGUAGE cpp)
protobuf_generate(TARGET fuseline_api PROTOS fuseline/v1/service.proto LANGUAGE grpc
                  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
                  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")

add_library(fuseline_proto STATIC status_codec.cc tensor_codec.cc)
target_link_libraries(fuseline_proto PUBLIC fuseline_api fuseline_tensor)

# For the server alone: a client's program may well link another copy.
add_library(fuseline_health STATIC grpc/health/v1/health.proto)
target_link_libraries(fuseline_health PUBLIC protobuf::libprotobuf)
target_include_directories(fuseline_health SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
protobuf_generate(TARGET fuseline_health LANGUAGE cpp)
