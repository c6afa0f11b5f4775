add_library(fuseline_client STATIC client.cc connection.cc)
target_link_libraries(fuseline_client PUBLIC fuseline_proto absl::any_invocable absl::time
                      PRIVATE absl::flat_hash_map absl::synchronization)
