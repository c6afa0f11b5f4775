add_library(fuseline_server STATIC access.cc address.cc call.cc decode_graph.cc decode_operator.cc
            engine.cc execute_stream.cc graph_model.cc limits.cc log.cc metrics.cc models/folder.cc
            models/repository.cc models/statistics.cc models/triton_config.cc monitor.cc
            oip/decode.cc oip/describe.cc oip/infer.cc oip/service.cc oip/shared_memory.cc
            oip/stream.cc oip/tensors.cc queues.cc registry.cc request_log.cc responder.cc
            scheduler.cc server.cc service.cc stream.cc sweeper.cc tokens.cc warm_up.cc)
target_link_libraries(fuseline_server PUBLIC fuseline_proto fuseline_worker prometheus-cpp::core
                      PRIVATE fuseline_files fuseline_health fuseline_oip fuseline_onnx
                              absl::log_globals absl::log_sink_registry absl::random_random
                              gRPC::grpc++_reflection OpenSSL::SSL re2::re2
                              utf8_range::utf8_validity)
target_include_directories(fuseline_server SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})

add_executable(fuseline-server flags.cc main.cc)
target_link_libraries(fuseline-server PRIVATE fuseline_allocator fuseline_server CLI11::CLI11
                      absl::log_initialize)
