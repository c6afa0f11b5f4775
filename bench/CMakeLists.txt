add_executable(fuseline-bench plan_bench.cc)
target_link_libraries(fuseline-bench PRIVATE fuseline_server fuseline_test_support CLI11::CLI11)
