add_library(fuseline_client STATIC builder.cc channel.cc client.cc connection.cc kept_graphs.cc
            stream.cc)
add_library(Fuseline::client ALIAS fuseline_client)
target_include_directories(fuseline_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:include>)
target_compile_features(fuseline_client PUBLIC cxx_std_20)
target_link_libraries(fuseline_client PUBLIC fuseline_api absl::any_invocable absl::statusor absl::time
                      PRIVATE fuseline_proto absl::flat_hash_map absl::linked_hash_map
                              absl::str_format absl::synchronization)

# The SDK: cmake --install BUILD --component sdk
set(sdk fuseline_client fuseline_proto fuseline_api fuseline_tensor)
set_target_properties(${sdk} PROPERTIES POSITION_INDEPENDENT_CODE ON)
set_target_properties(fuseline_client PROPERTIES EXPORT_NAME client)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME sdk)
install(TARGETS ${sdk} fuseline_options EXPORT FuselineTargets ARCHIVE DESTINATION lib)
install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/proto/ DESTINATION include FILES_MATCHING
        PATTERN *.h REGEX "/(CMakeFiles|grpc|inference)$" EXCLUDE)
install(EXPORT FuselineTargets NAMESPACE Fuseline:: DESTINATION lib/cmake/Fuseline)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(FuselineConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES FuselineConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/FuselineConfigVersion.cmake
        DESTINATION lib/cmake/Fuseline)

if(NOT FUSELINE_BUILD_SERVER)
  # In a debug build, Abseil's headers call functions that its packaged libraries lack.
  foreach(target ${sdk})
    target_compile_definitions(${target} PRIVATE NDEBUG)
  endforeach()
  return()
endif()

add_library(fuseline_load STATIC load/checker.cc load/data_report.cc load/figures.cc
            load/fuseline_driver.cc load/histogram.cc load/html_report.cc
            load/inference_channels.cc load/inference_driver.cc load/inference_request.cc
            load/load.cc load/plot.cc load/raw_tensor.cc load/shared_region.cc load/study.cc
            load/tally.cc load/text_report.cc)
target_link_libraries(fuseline_load PUBLIC fuseline_client fuseline_proto fuseline_oip absl::synchronization
                      PRIVATE absl::cleanup absl::str_format hdr_histogram::hdr_histogram
                              utf8_range::utf8_validity)

add_executable(fuseline tool/bench.cc tool/bench_workload.cc tool/commands.cc tool/description.cc
               tool/flags.cc tool/main.cc tool/operation.cc tool/request.cc tool/target.cc)
target_link_libraries(fuseline PRIVATE fuseline_allocator fuseline_files fuseline_load absl::log_initialize
                      absl::str_format CLI11::CLI11)
