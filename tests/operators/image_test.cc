// The operators on images: convolution, locally connected, pooling and resizing.

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

constexpr ElementType kUnsigned = QAsymm8(0.02, 121);
constexpr ElementType kSigned = QAsymm8Signed(0.03, -4);

// Tables give shapes as NHWC.
Shape InLayout(const Shape& nhwc, v1::Layout layout) {
  return layout == v1::NHWC ? nhwc : Shape{nhwc[0], nhwc[3], nhwc[1], nhwc[2]};
}

struct Convolution {
  Shape x;
  Shape weights;
  std::string attributes;
};

class ImageFixture : public OperatorFixture {
 protected:
  v1::ExecuteRequest RandomConv(ElementType type, const Convolution& conv,
                                v1::Layout layout = v1::NHWC) {
    const bool quantized = type.type_class() == TypeClass::kQuantized;
    const Shape bias = {conv.weights[0]};
    return Operation(
        absl::StrCat("conv2d layout: ", layout, quantized ? " output_scale: 0.8 " : " ",
                     conv.attributes),
        {random(type, InLayout(conv.x, layout)), random(type, InLayout(conv.weights, layout)),
         quantized ? random(kS32, bias, Range{-9e3, 9e3}) : random(type, bias)});
  }

  void ExpectCorrectInEveryForm(const std::vector<Convolution>& table) {
    for (const Convolution& conv : table) {
      ExpectCorrectBothWays(RandomConv(kF16, conv));
      ExpectCorrect(RandomConv(kF32, conv));
      ExpectCorrect(RandomConv(kF32, conv, v1::NCHW));
      ExpectCorrect(RandomConv(kUnsigned, conv));
    }
  }

  void ExpectCorrectOn(const std::string& op, ElementType type, const Shape& nhwc,
                       v1::Layout layout = v1::NHWC) {
    ExpectCorrect(
        Operation(absl::StrCat(op, " layout: ", layout), {random(type, InLayout(nhwc, layout))}));
  }
};

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Convolutions, ImageFixture);
FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(LocallyConnectedLayers, ImageFixture);
FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Pooling, ImageFixture);
FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Resizing, ImageFixture);

TEST_P(Convolutions, TakeAnyStridePaddingAndDilation) {
  ExpectCorrectInEveryForm({
      {{2, 13, 11, 16}, {24, 3, 2, 16}, "stride: [2, 1] pad: [0, 2, 3, 1] dilation: [2, 3]"},
      {{1, 17, 19, 3}, {10, 7, 7, 3}, "stride: [2, 2] pad: [3, 3, 3, 3]"},
      {{3, 2, 3, 5}, {7, 5, 6, 5}, "pad: [2, 2, 4, 1]"},
      {{2, 9, 9, 64}, {32, 1, 1, 64}, ""},
      {{2, 9, 9, 64}, {32, 1, 1, 64}, "stride: [4, 3] pad: [2, 0, 0, 2]"},
      {{2, 4, 5, 8}, {9, 4, 5, 8}, ""},
  });
}

TEST_P(Convolutions, GroupsSeeOnlyTheirOwnChannels) {
  ExpectCorrectInEveryForm({
      {{2, 9, 8, 32}, {48, 3, 3, 16}, "groups: 2 pad: [1, 1, 1, 1]"},
      {{1, 7, 9, 15}, {21, 2, 3, 5}, "groups: 3 stride: [1, 2] dilation: [2, 1]"},
      {{2, 5, 5, 8}, {4, 1, 1, 2}, "groups: 4"},
  });
}

TEST_P(Convolutions, OfFewChannelsAreAccurateOnBothSidesOfEachLimit) {
  ExpectCorrectInEveryForm({{{2, 21, 13, 3}, {3, 9, 9, 3}, "pad: [1, 1, 1, 1]"}});
  for (const Convolution& conv : std::vector<Convolution>{
           {{2, 19, 9, 8}, {8, 3, 2, 8}, "stride: [2, 3] pad: [2, 0, 1, 1] dilation: [1, 2]"},
           {{1, 19, 9, 9}, {8, 3, 2, 9}, ""},
           {{1, 19, 9, 8}, {9, 3, 2, 8}, ""},
           {{1, 19, 9, 8}, {8, 3, 2, 8}, "stride: [3, 1]"},
           {{1, 19, 9, 8}, {8, 3, 2, 8}, "dilation: [2, 1]"},
           {{1, 25, 4, 1}, {1, 16, 1, 1}, ""},
           {{1, 25, 4, 1}, {1, 17, 1, 1}, ""},
       }) {
    ExpectCorrect(RandomConv(kF32, conv));
  }
}

TEST_P(Convolutions, DepthwiseTakesAnyMultiplier) {
  ExpectCorrectInEveryForm({
      {{2, 12, 13, 32}, {32, 3, 3, 1}, "groups: 32 pad: [1, 1, 1, 1]"},
      {{1, 11, 9, 7}, {7, 5, 3, 1}, "groups: 7 stride: [2, 2] pad: [2, 1, 0, 3] dilation: [1, 2]"},
      {{2, 8, 8, 8}, {16, 3, 3, 1}, "groups: 8"},
      {{1, 6, 7, 5}, {15, 2, 2, 1}, "groups: 5 pad: [1, 0, 1, 0]"},
  });
}

TEST_P(Convolutions, DepthwiseTakesEveryUsualWindowAndLargerOnes) {
  ExpectCorrect(RandomConv(kF16, {{2, 13, 19, 16}, {16, 3, 3, 1}, "groups: 16 stride: [2, 2]"}));
  ExpectCorrect(RandomConv(
      kF32, {{1, 9, 21, 16}, {16, 5, 5, 1}, "groups: 16 stride: [2, 2] pad: [1, 2, 2, 1]"}));
  for (const int64_t taps : {7, 8}) {
    ExpectCorrect(
        RandomConv(kF32, {{1, 8, 19, 4}, {4, taps, taps, 1}, "groups: 4 pad: [3, 3, 3, 3]"}));
  }
}

// On a GPU, blocks of pixels that fit an image snugly skip some checks, and large F16 images take
// wider vectors.
TEST_P(Convolutions, DepthwiseTakesSnugBlocksAndLargeImages) {
  ExpectCorrect(RandomConv(kF32, {{1, 3, 14, 4}, {4, 5, 5, 1}, "groups: 4 pad: [6, 2, 2, 2]"}));
  ExpectCorrect(
      RandomConv(kF16, {{8, 64, 64, 128}, {128, 3, 3, 1}, "groups: 128 pad: [1, 1, 1, 1]"}),
      /*samples=*/20'000);
  ExpectCorrect(
      RandomConv(kF16, {{8, 129, 131, 128}, {128, 3, 3, 1}, "groups: 128 stride: [2, 2]"}),
      /*samples=*/20'000);
}

TEST_P(Convolutions, ChannelCountsOnBothSidesOfATileEdgeAreAccurate) {
  for (const ElementType type : {kF32, kF16}) {
    for (const int64_t edge : {2, 8, 16, 32, 64, 128, 256}) {
      for (const int64_t size : {edge - 1, edge, edge + 1}) {
        for (const auto& [in, out] : {std::pair<int64_t, int64_t>{size, 24}, {16, size}}) {
          ExpectCorrect(WithConstantWeights(
              RandomConv(type, {{2, 9, 8, in}, {out, 3, 3, in}, "pad: [1, 1, 1, 1]"})));
        }
      }
    }
  }
}

TEST_P(Convolutions, LayersOfSeveralWavesOfTilesAreAccurate) {
  const std::vector<Convolution> table = {
      {{20, 56, 56, 64}, {64, 3, 3, 64}, "pad: [1, 1, 1, 1]"},
      {{9, 57, 55, 24}, {520, 3, 3, 24}, "pad: [1, 1, 1, 1]"},
      {{8, 56, 56, 64}, {512, 1, 1, 64}, ""},
  };
  for (const Convolution& conv : table) {
    ExpectCorrect(WithConstantWeights(RandomConv(kF16, conv)), /*samples=*/20'000);
  }
}

TEST_P(Convolutions, TheBiasIsOptional) {
  ExpectCorrect(
      Operation("conv2d layout: NCHW", {random(kF16, {2, 8, 9, 9}), random(kF16, {16, 8, 3, 3})}));
  ExpectCorrect(
      Operation("conv2d pad: [1, 1, 1, 1]", {random(kSigned, {1, 6, 6, 2}, Range{-20, 20}),
                                             random(kSigned, {5, 3, 3, 2}, Range{-20, 20})}));
}

TEST_P(Convolutions, QuantizedFiltersTakeTheirOwnScalesAndZeroPoints) {
  const std::vector<Convolution> table = {
      {{2, 9, 8, 12}, {20, 3, 3, 12}, "pad: [1, 2, 2, 1] output_zero_point: 99"},
      {{2, 9, 8, 10}, {20, 3, 3, 5}, "pad: [1, 2, 2, 1] groups: 2"},
      {{2, 9, 8, 20}, {20, 3, 3, 1}, "pad: [1, 2, 2, 1] groups: 20"},
  };
  for (const Convolution& conv : table) {
    for (const v1::Layout layout : {v1::NHWC, v1::NCHW}) {
      v1::ExecuteRequest request = RandomConv(kUnsigned, conv, layout);
      *request.mutable_inputs(1) = random(kSigned, InLayout(conv.weights, layout));
      *request.add_inputs() = random(kF32, {20}, Range{0.01, 0.04});
      if (layout == v1::NHWC) ExpectCorrect(request);
      *request.add_inputs() = random(kS32, {20}, Range{-20, 20});
      ExpectCorrect(WithConstantWeights(request));
    }
  }
}

TEST_P(LocallyConnectedLayers, AreAccurateAtEveryBatchSize) {
  for (const ElementType type : {kF32, kF16}) {
    const v1::Tensor weights = random(type, {20, 19, 3, 3, 2});
    const v1::Tensor bias = random(type, {20, 19});
    for (const int64_t batch : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 40}) {
      ExpectCorrectBothWays(Operation("locally_connected stride: [2, 1] pad: [2, 0, 0, 1]",
                                      {random(type, {batch, 3, 7, 5}), weights, bias}));
    }
  }
}

TEST_P(LocallyConnectedLayers, TakeWideFiltersWithoutABias) {
  for (const ElementType type : {kF32, kF16}) {
    for (const int64_t batch : {1, 40}) {
      ExpectCorrect(Operation("locally_connected",
                              {random(type, {batch, 32, 4, 5}), random(type, {6, 72, 32, 3, 3})}));
    }
  }
}

TEST_P(Pooling, TakesAnyWindowTypeAndLayout) {
  for (const char* op : {"MAX", "AVERAGE", "AVERAGE count_padding: true"}) {
    const std::string uneven =
        absl::StrCat("pool2d op: ", op, " size: [3, 4] stride: [2, 1] pad: [2, 0, 1, 3]");
    for (const ElementType type : {kF32, kF16, kUnsigned, kSigned}) {
      ExpectCorrectOn(uneven, type, {2, 9, 7, 16});
    }
    ExpectCorrectOn(uneven, kF32, {1, 1, 2, 3});
    ExpectCorrectOn(uneven, kF16, {2, 9, 7, 5}, v1::NCHW);
  }
  ExpectCorrectOn("pool2d size: [2, 2] stride: [3, 3]", kF32, {3, 16, 17, 33});
}

TEST_P(Pooling, SquareWindowsLeaveOutThePadding) {
  for (const char* op : {"MAX", "AVERAGE"}) {
    const std::string pool =
        absl::StrCat("pool2d size: [3, 3] stride: [2, 2] pad: [1, 1, 1, 1] op: ", op);
    ExpectCorrect(
        Operation(pool, {WithElement(random(kF32, {2, 9, 13, 16}, Range{-2, -1}), 0, kNaN)}));
  }
}

TEST_P(Pooling, CoversTheWholeImageByDefault) {
  for (const v1::Layout layout : {v1::NHWC, v1::NCHW}) {
    ExpectCorrectOn("pool2d op: AVERAGE", kF16, {3, 7, 7, 130}, layout);
    ExpectCorrectOn("pool2d op: MAX", kF32, {1, 65, 63, 3}, layout);
  }
}

TEST_P(Pooling, PaddingTakesNoPartUnlessCounted) {
  const auto pool = [](const char* op) {
    return Operation(absl::StrCat("pool2d size: [1, 2] pad: [0, 0, 1, 1] op: ", op),
                     {FromValues(kF32, {1, 1, 2, 1}, {-2, -6})});
  };
  ExpectValues(pool("MAX"), {-2, -2, -6});
  ExpectValues(pool("AVERAGE"), {-2, -4, -6});
  ExpectValues(pool("AVERAGE count_padding: true"), {-1, -4, -3});
}

TEST_P(Resizing, EnlargesAndShrinksUnderEveryConvention) {
  for (const char* mode : {"NEAREST", "BILINEAR"}) {
    const auto resize = [&](const char* coordinates, const char* size) {
      return absl::Substitute("resize mode: $0 coordinates: $1 size: $2", mode, coordinates, size);
    };
    for (const char* coordinates : {"HALF_PIXEL", "ALIGN_CORNERS", "ASYMMETRIC"}) {
      for (const char* size : {"[41, 7]", "[1, 28]"}) {
        ExpectCorrectOn(resize(coordinates, size), kF32, {2, 6, 14, 3});
      }
    }
    const std::string op = resize("HALF_PIXEL", "[9, 20]");
    ExpectCorrectOn(op, kF16, {2, 12, 7, 16});
    ExpectCorrectOn(op, kF16, {2, 1, 7, 3}, v1::NCHW);
    ExpectCorrectOn(op, kUnsigned, {1, 12, 7, 5});
    ExpectCorrectOn(op, kSigned, {1, 12, 7, 5}, v1::NCHW);
  }
}

TEST_P(Resizing, PlacesPixelsAsDocumented) {
  const auto resize = [](const char* attributes) {
    return Operation(absl::StrCat("resize ", attributes), {FromValues(kF32, {1, 1, 2, 1}, {0, 8})});
  };
  ExpectValues(resize("size: [1, 3]"), {0, 8, 8});
  ExpectValues(resize("size: [1, 3] coordinates: ASYMMETRIC"), {0, 0, 8});
  ExpectValues(resize("size: [1, 4] mode: BILINEAR"), {0, 2, 6, 8});
  ExpectValues(resize("size: [1, 4] mode: BILINEAR coordinates: ASYMMETRIC"), {0, 4, 8, 8});
  ExpectValues(resize("size: [1, 3] mode: BILINEAR coordinates: ALIGN_CORNERS"), {0, 4, 8});
}

}  // namespace
}  // namespace fuseline::test
