find_package(re2 CONFIG REQUIRED)

add_library(fuseline_client STATIC client.cc connection.cc)
target_link_libraries(fuseline_client PUBLIC fuseline_proto absl::any_invocable absl::time
                      PRIVATE absl::flat_hash_map absl::synchronization)

add_library(fuseline_files STATIC file.cc graph_file.cc npy.cc text_format.cc)
target_link_libraries(fuseline_files PUBLIC fuseline_proto
                      PRIVATE absl::cleanup re2::re2 utf8_range::utf8_validity)

add_library(fuseline_load STATIC histogram.cc load.cc load_report.cc)
target_link_libraries(fuseline_load PUBLIC fuseline_client
                      PRIVATE hdr_histogram::hdr_histogram)

add_executable(fuseline tool/commands.cc tool/description.cc tool/main.cc tool/operation.cc
               tool/request.cc)
target_link_libraries(fuseline PRIVATE mimalloc fuseline_files fuseline_load absl::log_initialize
                      absl::str_format CLI11::CLI11)
