#include <algorithm>
#include <utility>

#include "kernels/lower/lower.h"
#include "kernels/writer.h"

namespace fuseline {

int VectorWidth(const Target& target, absl::Span<const Access> accesses, int64_t run) {
  int bytes = 1;
  for (const Access& access : accesses) bytes = std::max(bytes, BytesOf(access.storage));
  const int widest = target.is_cpu() ? 16 : 16 / bytes;
  if (run >= widest) return widest;
  return run >= 4 ? 4 : 1;
}

void LowerElementwise(const Epilogue& epilogue, int64_t count, Draft& draft) {
  std::vector<Access> accesses = LoadsOf(epilogue.values);
  accesses.insert(accesses.end(), epilogue.stores.begin(), epilogue.stores.end());
  const int width = VectorWidth(draft.target, accesses);
  KernelWriter writer(draft);
  writer.Define("WIDTH", width);
  writer.Unsigned("count", count);
  writer.Stores(epilogue, {{count}, 0, width});
  std::move(writer).LaunchUnits("elementwise", CeilDiv(count, width), width,
                                absl::StrCat(width, " lanes"));
}

}  // namespace fuseline
