find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

# Requests, the reference and a real server, for tests and benchmarks alike.
add_library(fuseline_test_support STATIC support/reference/array.cc
            support/reference/elementwise.cc support/reference/images.cc
            support/reference/products.cc support/reference/reductions.cc support/reference.cc
            support/requests.cc support/server_process.cc support/tensors.cc support/verify.cc)
target_link_libraries(fuseline_test_support PUBLIC fuseline_client fuseline_proto absl::log absl::check)
target_compile_definitions(fuseline_test_support PRIVATE
                           FUSELINE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Under -Wpedantic, Clang finds fault with the annotations inside Abseil's CHECK.
target_compile_options(fuseline_test_support PUBLIC -Wno-nullability-extension)

file(GLOB test_sources CONFIGURE_DEPENDS */*_test.cc)
add_executable(fuseline-tests ${test_sources} cases/tables.cc operators/random_graph.cc
               support/operator_fixture.cc support/rig.cc)
target_link_libraries(fuseline-tests PRIVATE fuseline_oip fuseline_onnx fuseline_server
                      fuseline_test_support ONNX::onnx ONNX::onnx_proto GTest::gmock_main rapidcheck)
# Tables take far longer to optimise than to run.
target_compile_options(fuseline-tests PRIVATE -O0)
add_dependencies(fuseline-tests fuseline fuseline-faults fuseline-server)

add_library(fuseline-faults MODULE support/fault_layer.cc)
target_link_libraries(fuseline-faults PRIVATE fuseline_options)
set_target_properties(fuseline-faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# For the compiler's warnings and the linter. A test builds it as the project that it is.
add_library(fuseline_example OBJECT ${PROJECT_SOURCE_DIR}/client/example/main.cc)
target_link_libraries(fuseline_example PRIVATE Fuseline::client fuseline_options)
