// Writes the 128-byte descriptor that Hopper's copy engine needs for a matrix. It is built
// on the device, so the host needs no CUDA API. Runs once, at load, as one warp.
//
// The host includes hopper.cl, and defines Element, its ELEMENT_CODE, `maps` and the arguments
// index (among those), rows, columns, row_stride (in elements) and box_rows. A box is 128 bytes
// wide and lands with the 128-byte swizzle.

// clang-format off
#define SET(field, rest, value)                                                      \
  PTX("tensormap.replace.tile." field ".shared::cta.b1024." rest ";"                 \
      :: "r"(draft), value : "memory")
#define SET_CODE(field, code) SET(field, "b32 [%0], %1", "n"(code))
#define SET_AXIS(axis, size, box)                                                    \
  SET("global_dim", "b32 [%0], " #axis ", %1", "r"((uint)(size)));                   \
  SET("box_dim", "b32 [%0], " #axis ", %1", "r"((uint)(box)));                       \
  SET("element_stride", "b32 [%0], " #axis ", %1", "r"(1))
#define SET_STRIDE(index, bytes) SET("global_stride", "b64 [%0], " #index ", %1", "l"((ulong)(bytes)))

KERNEL tensor_map(KERNEL_PARAMETERS) {
  TARGET_HOPPER();
  ENTER(cx);
  local uint words[32] __attribute__((aligned(128)));
  const uint draft = shared_address(words);
  words[get_local_id(0)] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) {
    SET_CODE("rank", 3);          // One less than the number of axes.
    SET_CODE("elemtype", ELEMENT_CODE);
    SET_CODE("swizzle_mode", 3);  // 128 bytes.
    SET_AXIS(0, cx->arg.columns, 128 / sizeof(Element));
    SET_AXIS(1, cx->arg.rows, cx->arg.box_rows);
    SET_AXIS(2, MAP_COARSE_STRIDE / MAP_FINE_STRIDE, 1);
    SET_AXIS(3, (1UL << 57) / MAP_COARSE_STRIDE, 1);
    SET_STRIDE(0, sizeof(Element) * cx->arg.row_stride);
    SET_STRIDE(1, MAP_FINE_STRIDE);
    SET_STRIDE(2, MAP_COARSE_STRIDE);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
      " [%0], [%1], 128;" :: "l"((ulong)maps(cx) + cx->arg.index * 128), "r"(draft) : "memory");
}
// clang-format on
