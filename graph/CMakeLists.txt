# Tensor types alone, which clients use without the operators.
add_library(fuseline_tensor STATIC failure.cc tensor.cc)
target_link_libraries(fuseline_tensor PUBLIC fuseline_options absl::cord absl::inlined_vector
                      absl::status_macros absl::statusor absl::strings)

if(NOT FUSELINE_BUILD_SERVER)
  return()
endif()

add_library(fuseline_graph STATIC builder.cc infer.cc ops/attention.cc ops/convolution.cc
            ops/elementwise.cc ops/gemm.cc ops/image.cc ops/indexing.cc ops/operand.cc
            ops/product.cc ops/reduction.cc ops/view.cc ops/window.cc)
target_link_libraries(fuseline_graph PUBLIC fuseline_tensor absl::flat_hash_map
                      absl::linked_hash_map)

add_library(fuseline_onnx STATIC onnx/activations.cc onnx/algebra.cc onnx/evaluate.cc
            onnx/functions.cc onnx/import.cc onnx/indexing.cc onnx/interpreter.cc onnx/linear.cc
            onnx/node.cc onnx/patterns.cc onnx/reductions.cc onnx/resize.cc onnx/shapes.cc
            onnx/tensors.cc onnx/trace.cc onnx/windows.cc)
target_link_libraries(fuseline_onnx PUBLIC fuseline_graph PRIVATE ONNX::onnx ONNX::onnx_proto
                      absl::synchronization protobuf::libprotobuf)
