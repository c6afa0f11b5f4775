# The demo starts its server as the tests do, and needs nothing else of theirs.
add_executable(fuseline-demo main.cc ${PROJECT_SOURCE_DIR}/tests/support/server_process.cc)
target_link_libraries(fuseline-demo PRIVATE fuseline_allocator fuseline_files fuseline_load absl::check
                      absl::log_initialize)
target_compile_definitions(fuseline-demo PRIVATE FUSELINE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
