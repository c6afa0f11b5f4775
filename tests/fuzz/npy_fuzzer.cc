// Reads any bytes as a .npy file. What is read must be whole, and survive being saved again.

#include "absl/log/check.h"
#include "files/npy.h"
#include "proto/tensor_codec.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/scratch.h"

namespace fuseline::test {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Scratch scratch;
  const absl::StatusOr<v1::Tensor> tensor = ReadNpy(scratch.Write("x.npy", AsText(data, size)));
  if (!tensor.ok()) return 0;
  const TensorType type = DecodeType(*tensor).value();
  CHECK_EQ(std::ssize(tensor->data()), type.bytes());
  const v1::Tensor again =
      ReadNpy(scratch.Write("x.npy", NpyHeader(type) + tensor->data())).value();
  CHECK(again.SerializeAsString() == tensor->SerializeAsString());
  return 0;
}

}  // namespace fuseline::test
