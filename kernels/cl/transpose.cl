// An elementwise kernel whose stores run along the rows of a batch of matrices, while some loads
// run down their columns. What those loads give passes through a tile in local memory, so that both
// sides move whole cache lines.
//
// The host defines Staged, TILE_ROWS, TILE_COLUMNS, load_staged with DOWN lanes and the epilogue
// with ACROSS lanes, both over (matrix, row, column), and the arguments rows, columns, row_tiles,
// column_tiles and tiles. On a GPU the lanes divide their axes.

#if GROUP_SIZE > 1
#define FOR_TURNS(turn, vectors) REPEAT(turn, (vectors) / GROUP_SIZE)
#define VECTOR_OF(turn) (turn * GROUP_SIZE + (uint)get_local_id(0))
#define LANES_BEFORE(end, at, width) (width)
#else
#define FOR_TURNS(turn, vectors) for (uint turn = 0; turn < (vectors); ++turn)
#define VECTOR_OF(turn) turn
#define LANES_BEFORE(end, at, width) min((uint)(width), (end) - (at))
#endif

KERNEL transpose(KERNEL_PARAMETERS) {
  ENTER(cx);
  // One word more in each column spreads a row over the banks.
  local Staged tile[TILE_COLUMNS][TILE_ROWS + CEIL_DIV(4, sizeof(Staged))];
  FOR_GROUP_UNITS(unit, cx->arg.tiles) {
    uint matrix = unit;
    const uint left = take_digit(&matrix, cx->arg.column_tiles) * TILE_COLUMNS;
    const uint top = take_digit(&matrix, cx->arg.row_tiles) * TILE_ROWS;

    FOR_TURNS(turn, TILE_ROWS / DOWN * TILE_COLUMNS) {
      const uint r = VECTOR_OF(turn) % (TILE_ROWS / DOWN) * DOWN;
      const uint c = VECTOR_OF(turn) / (TILE_ROWS / DOWN);
      uint4 at = (uint4)(matrix, top + r, left + c, 0);
      if (GROUP_SIZE > 1) {  // Past the edge it reads again: a branch would hold up later loads.
        at.yz = min(at.yz, (uint2)(cx->arg.rows - DOWN, cx->arg.columns - 1));
      } else if (at.y >= cx->arg.rows || at.z >= cx->arg.columns) {
        continue;
      }
      const LANES(Staged, DOWN)
          value = {load_staged(cx, at, LANES_BEFORE(cx->arg.rows, at.y, DOWN))};
      REPEAT(l, DOWN) tile[c][r + l] = value.lane[l];
    }
#if GROUP_SIZE > 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    FOR_TURNS(turn, TILE_COLUMNS / ACROSS * TILE_ROWS) {
      const uint c = VECTOR_OF(turn) % (TILE_COLUMNS / ACROSS) * ACROSS;
      const uint r = VECTOR_OF(turn) / (TILE_COLUMNS / ACROSS);
      const uint4 at = (uint4)(matrix, top + r, left + c, 0);
      if (at.y >= cx->arg.rows || at.z >= cx->arg.columns) continue;
      LANES(Staged, ACROSS) value;
      REPEAT(l, ACROSS) value.lane[l] = tile[c + l][r];
      const int lanes = LANES_BEFORE(cx->arg.columns, at.z, ACROSS);
      finish(cx, at, lanes, fetch(cx, at, lanes), value.all);
    }
  }
}
