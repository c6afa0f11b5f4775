// Operators that resample an image channel by channel.

#pragma once

#include <cstdint>
#include <optional>

#include "graph/ops/operand.h"
#include "graph/ops/window.h"

namespace fuseline {

struct Pool2d {
  enum class Kind : uint8_t { kMax, kAverage };

  Kind kind = Kind::kMax;
  std::optional<HeightWidth> size;  // The whole image by default.
  Window window;
  bool count_padding = false;
  ImageLayout layout = ImageLayout::kNhwc;

  HeightWidth SizeIn(const Image& x) const { return size.value_or(HeightWidth{x.height, x.width}); }

  static constexpr FusionClass kFusion = FusionClass::kAnchor;
  static std::string_view name() { return "pool2d"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  static bool KeepsRowsApart(Operands, const TensorType&) { return true; }
  int64_t Terms(Operands operands) const {
    return Product(SizeIn(Image::Of(operands[0].shape(), layout)));
  }
};

struct Resize {
  enum class Mode : uint8_t { kNearest, kBilinear };
  enum class Coordinates : uint8_t { kHalfPixel, kAlignCorners, kAsymmetric };

  HeightWidth size = {};
  Mode mode = Mode::kNearest;
  Coordinates coordinates = Coordinates::kHalfPixel;
  ImageLayout layout = ImageLayout::kNhwc;

  static constexpr FusionClass kFusion = FusionClass::kAnchor;
  static std::string_view name() { return "resize"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  static bool KeepsRowsApart(Operands, const TensorType&) { return true; }
};

}  // namespace fuseline
