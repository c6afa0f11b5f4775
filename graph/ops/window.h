// Images, and the windows that convolutions and pooling slide over them.

#pragma once

#include <array>
#include <cstdint>

#include "graph/ops/operand.h"

namespace fuseline {

enum class ImageLayout : uint8_t { kNhwc, kNchw };

// The sizes of a tensor of rank 4, by meaning. For filters, `batch` counts the filters.
struct Image {
  int64_t batch;
  int64_t height;
  int64_t width;
  int64_t channels;

  static Image Of(const Shape& shape, ImageLayout layout);
  Shape ToShape(ImageLayout layout) const;
};

using HeightWidth = std::array<int64_t, 2>;

struct Window {
  HeightWidth stride = {1, 1};
  std::array<int64_t, 4> pad = {};  // Top, bottom, left, right.
  HeightWidth dilation = {1, 1};

  // Checks the attributes, and counts the places that a window of `size` taps takes in the image.
  absl::StatusOr<HeightWidth> Positions(const Image& image, HeightWidth size) const;
};

}  // namespace fuseline
