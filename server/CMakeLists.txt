add_library(fuseline_server STATIC call.cc decode_graph.cc decode_operator.cc engine.cc metrics.cc
            registry.cc scheduler.cc server.cc service.cc warm_up.cc)
target_link_libraries(fuseline_server PUBLIC fuseline_proto fuseline_worker
                      prometheus-cpp::pull PRIVATE fuseline_health re2::re2 gRPC::grpc++_reflection)

# mimalloc reuses the memory of large messages, where glibc would map and unmap each.
add_executable(fuseline-server main.cc)
target_link_libraries(fuseline-server PRIVATE mimalloc fuseline_server CLI11::CLI11
                      absl::log_globals absl::log_initialize)
