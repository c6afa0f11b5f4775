add_library(fuseline_server STATIC call.cc decode_graph.cc decode_operator.cc engine.cc
            execute_stream.cc graph_model.cc metrics.cc models/folder.cc models/repository.cc
            models/statistics.cc models/triton_config.cc oip/describe.cc oip/infer.cc oip/service.cc
            oip/shared_memory.cc oip/stream.cc oip/tensors.cc queues.cc registry.cc responder.cc
            scheduler.cc
            server.cc service.cc stream.cc sweeper.cc warm_up.cc)
target_link_libraries(fuseline_server PUBLIC fuseline_proto fuseline_worker prometheus-cpp::pull
                      PRIVATE fuseline_files fuseline_health fuseline_oip fuseline_onnx re2::re2
                      utf8_range::utf8_validity gRPC::grpc++_reflection)

add_executable(fuseline-server main.cc)
target_link_libraries(fuseline-server PRIVATE fuseline_allocator fuseline_server CLI11::CLI11
                      absl::log_globals absl::log_initialize)
