# Tensor types alone, which clients use without the operators.
add_library(fuseline_tensor STATIC failure.cc tensor.cc)
target_link_libraries(fuseline_tensor PUBLIC fuseline_options absl::cord absl::inlined_vector
                      absl::status_macros absl::statusor absl::strings)

add_library(fuseline_graph STATIC builder.cc infer.cc ops/convolution.cc ops/elementwise.cc
            ops/gemm.cc ops/image.cc ops/operand.cc ops/product.cc ops/reduction.cc ops/view.cc
            ops/window.cc)
target_link_libraries(fuseline_graph PUBLIC fuseline_tensor absl::flat_hash_map)
