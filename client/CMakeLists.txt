add_library(fuseline_client STATIC channel.cc client.cc connection.cc stream.cc)
target_link_libraries(fuseline_client PUBLIC fuseline_proto absl::any_invocable absl::time
                      PRIVATE absl::flat_hash_map absl::linked_hash_map absl::synchronization)

add_library(fuseline_load STATIC load/checker.cc load/data_report.cc load/figures.cc
            load/fuseline_driver.cc load/histogram.cc load/html_report.cc
            load/inference_channels.cc load/inference_driver.cc load/inference_request.cc
            load/load.cc load/plot.cc load/raw_tensor.cc load/shared_region.cc load/study.cc
            load/tally.cc load/text_report.cc)
target_link_libraries(fuseline_load PUBLIC fuseline_client fuseline_oip absl::synchronization
                      PRIVATE absl::cleanup absl::str_format hdr_histogram::hdr_histogram
                              utf8_range::utf8_validity)

add_executable(fuseline tool/bench.cc tool/bench_workload.cc tool/commands.cc tool/description.cc
               tool/flags.cc tool/main.cc tool/operation.cc tool/request.cc tool/target.cc)
target_link_libraries(fuseline PRIVATE fuseline_allocator fuseline_files fuseline_load absl::log_initialize
                      absl::str_format CLI11::CLI11)
