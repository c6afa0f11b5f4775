file(GLOB library_files CONFIGURE_DEPENDS cl/*.cl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library_files})
foreach(path ${library_files})
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND LIBRARY_FILES "{\"${name}\", R\"opencl(${text})opencl\"},\n")
endforeach()
configure_file(library.cc.in library.cc @ONLY)

add_library(fuseline_kernels STATIC arithmetic.cc expression.cc fusion.cc index_map.cc memory.cc
            plan.cc probe.cc writer.cc lower/attention.cc lower/elementwise.cc lower/fold.cc
            lower/indexing.cc lower/matrix.cc
            lower/matrix_cpu.cc lower/matrix_hopper.cc lower/matrix_portable.cc lower/products.cc
            lower/reduction.cc lower/window.cc ${CMAKE_CURRENT_BINARY_DIR}/library.cc)
target_link_libraries(fuseline_kernels PUBLIC fuseline_graph absl::flat_hash_set absl::str_format)
