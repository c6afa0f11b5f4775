// Tiles and operands for matrix_hopper.cl.

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "kernels/lower/matrix.h"

namespace fuseline {
namespace {

constexpr int kRowBytes = 128;  // Of a slice of k, and of the swizzle.

// Elements in the 16 bytes that every copy is aligned to, and in a slice.
int PieceOf(CType storage) { return 16 / BytesOf(storage); }
int DepthOf(CType storage) { return kRowBytes / BytesOf(storage); }

CType StorageIn(const Expression& load) { return load->access()->storage; }

struct Tile {
  int m;
  int n;

  // The ring takes what the trays leave of a multiprocessor's 227 KB.
  int stages() const { return 192 * 1024 / ((m + n) * kRowBytes); }
  int64_t CountIn(const MatrixProduct& p) const {
    return p.batch() * CeilDiv(p.m(), m) * CeilDiv(p.n(), n);
  }

  // A multiprocessor takes a slice into 32 sums a cycle, and gets about 48 bytes from L2.
  double Cycles(const MatrixProduct& p, int multiprocessors) const {
    const double slice = std::max(m * n / 32.0, (m + n) * kRowBytes / 48.0);
    const double epilogue = 500 + m * n / 10.0;
    return static_cast<double>(CeilDiv(CountIn(p), multiprocessors)) *
           (static_cast<double>(CeilDiv(p.k(), DepthOf(StorageIn(p.b.value)))) * slice + epilogue);
  }
};

constexpr auto kTiles =
    std::to_array<Tile>({{128, 256}, {256, 128}, {128, 128}, {256, 64}, {128, 64}});

// Whether 16-byte copies can read a tensor as it lies: the last axis contiguous, every other stride
// a multiple of 16 bytes, and each axis from `first_plain` on a single stride.
bool IsCopyable(const Expression& value, const Shape& shape, size_t first_plain) {
  const auto axes = value->access()->map.Split(shape);
  const int piece = PieceOf(StorageIn(value));
  const int64_t start = value->access()->map.start();
  // A gather adds a row's offset to a column's, which would count the start twice.
  if (first_plain == 0 ? start != 0 : start % piece != 0) return false;
  if (!axes || axes->back() != Layout{{shape.back(), 1}}) return false;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    const Layout& layout = (*axes)[axis];
    const bool plain = layout.empty() || (layout.size() == 1 && layout[0].stride > 0);
    const auto aligned = [&](Digit digit) { return digit.stride % piece == 0; };
    if ((axis >= first_plain && !plain) || !std::ranges::all_of(layout, aligned)) return false;
  }
  return true;
}

Matrices MakeCopyable(const Matrices& matrices, Draft& draft) {
  if (!matrices.gather && IsCopyable(matrices.value, matrices.shape(), 1)) return matrices;
  const CType storage = StorageIn(matrices.value);
  return Pack(matrices, storage, PieceOf(storage), /*panels=*/false, draft);
}

// Repacks a convolution so that each tap is whole pieces of 16 bytes, in the image and the filters.
void MakeGatherable(MatrixProduct& p, Windows& gather, Draft& draft) {
  Image& image = gather.sliding.image;
  const Shape shape = image.ToShape(ImageLayout::kNhwc);
  const int64_t channels = gather.channels;
  const CType storage = StorageIn(p.a.value);
  const int piece = PieceOf(storage);
  if (channels % piece == 0 && IsCopyable(p.a.value, shape, 0)) return;
  const auto pad_channels = [&](const Expression& value, int64_t count) {
    return Pack({1, count / channels, channels, value}, storage, piece, false, draft).value;
  };
  p.a.value = pad_channels(p.a.value, Product(shape));
  if (channels % piece == 0) return;
  p.b.value = pad_channels(p.b.value, Product(p.b.shape()));
  gather.channels = RoundUp(channels, piece);
  image.channels = image.channels / channels * gather.channels;
  p.a.columns = p.b.columns = p.k() / channels * gather.channels;
}

BufferId MakeTensorMap(const Matrices& matrices, int box_rows, Draft& draft) {
  const auto axes = matrices.value->access()->map.Split(matrices.shape());
  const BufferId map = draft.AddBuffer(128, /*resident=*/true);
  const CType storage = StorageIn(matrices.value);
  KernelWriter writer(draft, /*group_size=*/32);
  writer.DefineFlag("TF32", storage == CType::kFloat);
  writer.Unsigned("rows", matrices.rows);
  writer.Unsigned("columns", matrices.columns);
  writer.Unsigned("row_stride",
                  axes && matrices.rows > 1 ? (*axes)[1][0].stride : PieceOf(storage));
  writer.Unsigned("box_rows", box_rows);
  writer.Data("map", map, /*written=*/true);
  writer.Include("tensor_cores");
  writer.Include("hopper");
  std::move(writer).Launch("tensor_map", 1, "");
  return map;
}

void DefineOperand(std::string_view name, const Matrices& matrices, int box_rows, Draft& draft,
                   KernelWriter& writer) {
  const Access& load = *matrices.value->access();
  writer.Data(absl::StrCat(name, "_data"), load.buffer);
  if (matrices.gather) {
    writer.DefineFlag("FEW_CHANNELS", matrices.gather->channels < DepthOf(load.storage));
    matrices.DefineRows(PieceOf(load.storage), /*whole=*/true, writer);
    writer.Offset("a_offset", load.map, matrices.gather->sliding.image.ToShape(ImageLayout::kNhwc));
    return;
  }
  writer.Offset(absl::StrCat(name, "_offset"), load.map, matrices.shape());
  writer.Data(absl::StrCat(name, "_map"), MakeTensorMap(matrices, box_rows, draft));
}

}  // namespace

void LowerOnHopperLoop(const MatrixProduct& product, Draft& draft) {
  MatrixProduct p = product;
  Matrices a;
  if (p.a.gather && !p.a.gather->locally_connected) {
    MakeGatherable(p, *p.a.gather, draft);
    a = p.a;
  } else {
    a = MakeCopyable(p.a, draft);
  }
  // The tensor cores read F16 either way round, so it is never transposed.
  const CType storage = StorageIn(p.b.value);
  const bool tf32 = storage == CType::kFloat;
  const bool along_k = tf32 || !p.b.IsContiguous(1);
  const Matrices b = MakeCopyable(along_k ? p.b : p.b.Transposed(), draft);

  const int multiprocessors = draft.target.compute_units;
  const Tile tile =
      std::ranges::min(kTiles, {}, [&](Tile each) { return each.Cycles(p, multiprocessors); });
  KernelWriter writer(draft, /*group_size=*/384);
  writer.DefineFlag("TF32", tf32);
  writer.Define("TILE_M", tile.m);
  writer.Define("TILE_N", tile.n);
  writer.Define("STAGES", tile.stages());
  writer.DefineFlag("GATHER", a.gather.has_value());
  writer.DefineFlag("B_ALONG_K", along_k);
  writer.Unsigned("tiles", tile.CountIn(p));
  writer.Unsigned("row_tiles", CeilDiv(p.m(), tile.m));
  writer.Unsigned("column_tiles", CeilDiv(p.n(), tile.n));
  p.DefineIn(8, writer);
  DefineOperand("a", a, tile.m, draft, writer);
  DefineOperand("b", b, along_k ? tile.n : DepthOf(storage), draft, writer);
  writer.Include("tensor_cores");
  writer.Include("hopper");
  std::move(writer).Launch("matrix_hopper", std::min<int64_t>(tile.CountIn(p), multiprocessors),
                           absl::StrCat(tile.m, "x", tile.n, " tiles"));
}

}  // namespace fuseline
