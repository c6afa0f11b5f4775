add_library(fuseline_client STATIC client.cc connection.cc)
target_link_libraries(fuseline_client PUBLIC fuseline_proto absl::any_invocable absl::time
                      PRIVATE absl::flat_hash_map absl::synchronization)

add_library(fuseline_load STATIC histogram.cc load.cc load_report.cc)
target_link_libraries(fuseline_load PUBLIC fuseline_client
                      PRIVATE hdr_histogram::hdr_histogram)

add_executable(fuseline tool/commands.cc tool/description.cc tool/main.cc tool/operation.cc
               tool/request.cc)
target_link_libraries(fuseline PRIVATE mimalloc fuseline_files fuseline_load absl::log_initialize
                      absl::str_format CLI11::CLI11)
