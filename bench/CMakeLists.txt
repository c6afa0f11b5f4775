add_executable(fuseline-bench main.cc subject.cc trial.cc)
target_link_libraries(fuseline-bench PRIVATE fuseline_files fuseline_server fuseline_test_support
                      CLI11::CLI11)

# Python loads this peer, and has no sanitizer's runtime.
if(NOT FUSELINE_SANITIZERS)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  add_library(fuseline-loops MODULE loops.cc)
  target_link_libraries(fuseline-loops PRIVATE fuseline_options OpenMP::OpenMP_CXX)
  target_compile_options(fuseline-loops PRIVATE -O3 -march=native)
  set_target_properties(fuseline-loops PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(fuseline-bench fuseline-loops)
endif()

add_executable(fuseline-echo serving/echo.cc)
target_link_libraries(fuseline-echo PRIVATE fuseline_allocator fuseline_proto CLI11::CLI11)
