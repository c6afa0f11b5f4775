add_library(fuseline_files STATIC file.cc graph_file.cc npy.cc text_format.cc)
target_link_libraries(fuseline_files PUBLIC fuseline_proto
                      PRIVATE absl::cleanup re2::re2 utf8_range::utf8_validity)
