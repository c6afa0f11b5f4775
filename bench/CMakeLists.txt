add_executable(fuseline-bench main.cc subject.cc trial.cc)
target_link_libraries(fuseline-bench PRIVATE fuseline_files fuseline_server fuseline_test_support
                      CLI11::CLI11)
