#include "kernels/lower/tensor_windows.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "graph/limits.h"

namespace fuseline {
namespace {

// How many neighbouring taps of a line can share a piece.
int64_t TapsInPiece(const Windows& windows, int piece) {
  const auto& [image, window, taps, positions] = windows.sliding;
  const int64_t left = window.pad[2];
  if (image.channels != windows.channels || window.dilation[1] > 1 || left > image.width ||
      Product({image.batch, image.height, left + image.width, piece}) > kMaxElements) {
    return 1;
  }
  return static_cast<int64_t>(
      std::min(std::bit_floor<uint64_t>(piece / image.channels), std::bit_ceil<uint64_t>(taps[1])));
}

// A copy of an image in which each run of `joined` pixels is one piece, as join_pixels.cl says.
struct Runs {
  int64_t joined;
  int64_t step;
  int64_t left = 0;
  int32_t outside = 0;
};

Expression JoinPixels(const Expression& load, const Image& image, const Runs& runs, Draft& draft) {
  const int piece = PieceOf(load);
  const Matrices lines = {image.batch * image.height, image.width, image.channels, load};
  const int64_t in_line = CeilDiv(runs.left + image.width, runs.step);
  const Shape shape = {lines.batch * in_line, piece};
  const Access store = {AddPackedBuffer(lines, shape, StorageIn(load), draft), StorageIn(load), {}};
  KernelWriter writer(draft);
  writer.Define("Element", NameOf(load->type));
  writer.Define("WIDTH", piece);
  writer.Define("JOINED", runs.joined);
  writer.Define("CHANNELS", image.channels);
  writer.Unsigned("units", shape[0]);
  writer.Divisor("runs", in_line);
  writer.Unsigned("step", runs.step);
  writer.Unsigned("left", runs.left);
  writer.Unsigned("width", image.width);
  writer.Signed("outside", runs.outside);
  writer.Loader("load_x", load, {lines.shape()});
  writer.Stores({{store}, {FromLoop(load->type)}}, {shape, 1, piece}, {load->type});
  std::move(writer).LaunchUnits("join_pixels", shape[0], piece,
                                absl::StrCat(runs.joined, " at a time"));
  return Load(store.buffer, store.storage);
}

int32_t PaddingCode(const MatrixProduct& p) { return p.zero_points ? p.zero_points->a : 0; }

// Makes each run of `joined` taps one tap. A line's last run may reach past the window, and is cut
// short as it is copied, so that no NaN comes in from there.
void JoinTaps(TensorOperands& operands, Windows& windows, int64_t joined, Draft& draft) {
  MatrixProduct& p = operands.product;
  auto& [image, window, taps, positions] = windows.sliding;
  const int piece = PieceOf(p.a.value);
  const int64_t step = std::gcd(window.stride[1], joined);
  p.a.value = JoinPixels(p.a.value, image, {joined, step, window.pad[2], PaddingCode(p)}, draft);
  p.b.value =
      JoinPixels(p.b.value, {p.n(), taps[0], taps[1], image.channels}, {joined, joined}, draft);

  operands.short_tap = taps[1] % joined * image.channels * BytesOf(StorageIn(p.a.value));
  image.width = CeilDiv(window.pad[2] + image.width, step);
  image.channels = windows.channels = piece;
  window.pad[2] = 0;
  window.stride[1] /= step;
  window.dilation[1] = joined / step;
  taps[1] = CeilDiv(taps[1], joined);
  p.a.columns = p.b.columns = Product(taps) * piece;
}

void PadChannels(MatrixProduct& p, Windows& windows, Draft& draft) {
  Image& image = windows.sliding.image;
  const Shape shape = image.ToShape(ImageLayout::kNhwc);
  const int64_t channels = windows.channels;
  const int piece = PieceOf(p.a.value);
  if (channels % piece == 0 && IsCopyable(p.a.value, shape, 0)) return;
  const auto pad = [&](const Expression& value, int64_t count) {
    return Pack({1, count / channels, channels, value}, StorageIn(value), piece, false, draft)
        .value;
  };
  p.a.value = pad(p.a.value, Product(shape));
  if (channels % piece == 0) return;
  p.b.value = pad(p.b.value, Product(p.b.shape()));
  windows.channels = RoundUp(channels, piece);
  image.channels = image.channels / channels * windows.channels;
  p.a.columns = p.b.columns = p.k() / channels * windows.channels;
}

}  // namespace

void MakeGatherable(TensorOperands& operands, Windows& windows, Draft& draft) {
  MatrixProduct& p = operands.product;
  const int64_t joined = std::max<int64_t>(TapsInPiece(windows, PieceOf(p.a.value)), 1);
  if (PaddingCode(p) != 0 && windows.sliding.window.pad != Window().pad) {
    const Expression code = Apply(p.a.value->type, "$a", {}, {PaddingCode(p)});
    operands.padding =
        Pack({1, 1, joined * windows.channels, code}, code->type, 16, /*panels=*/false, draft)
            .value;
  }
  if (joined > 1) {
    JoinTaps(operands, windows, joined, draft);
  } else {
    PadChannels(p, windows, draft);
  }
}

std::optional<TensorOperands> SharingTaps(TensorOperands operands, int row_bytes) {
  constexpr int kMostTaps = 3;  // For which there is room in shared memory.
  MatrixProduct& p = operands.product;
  if (!p.a.gather || operands.split() || !operands.b_along_k) return std::nullopt;
  Sliding& sliding = p.a.gather->sliding;
  const int64_t taps = sliding.taps[1];
  const int64_t width = sliding.positions[1];
  // One line's right padding is the next one's left.
  const auto [top, bottom, left, right] = sliding.window.pad;
  const int64_t longer = std::max(width, sliding.image.width + std::max(left, right));
  if (taps == 1 || taps > kMostTaps || sliding.window.stride[1] > 1 ||
      sliding.window.dilation[1] > 1 || p.a.gather->channels % operands.Elements(row_bytes) != 0 ||
      p.m() / width * longer > kMaxElements - taps) {
    return std::nullopt;
  }
  operands.taps = static_cast<int>(taps);
  operands.result_width = width;
  p.a.rows = p.m() / width * longer;
  p.a.columns = p.b.columns = p.k() / taps;
  operands.last_row = p.m() - longer + width + taps - 2;
  sliding.taps[1] = 1;
  sliding.positions[1] = longer;
  return operands;
}

}  // namespace fuseline
