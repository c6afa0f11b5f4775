// A convolution's windows as tensor cores take them.

#pragma once

#include <optional>

#include "kernels/lower/tensor_operands.h"

namespace fuseline {

// Repacks the image and the filters, if need be, so that each tap is whole pieces of 16 bytes.
// `windows` are those of the operands.
void MakeGatherable(TensorOperands& operands, Windows& windows, Draft& draft);

// Neighbouring taps of a convolution read the same pixels, one place further on. So a product can
// gather only the first tap of each line of the filter, provided that its lines of pixels run on
// through the padding: the result is then a part of its rows. Empty where that cannot be done.
std::optional<TensorOperands> SharingTaps(TensorOperands operands, int row_bytes);

}  // namespace fuseline
