// How reductions share out a matrix of `rows` results, each folded from `length` elements.
//
// With ALONG_ROW, a vector holds WIDTH elements of one row and a unit is one row. Without it, a
// vector holds one element of each of WIDTH rows, which are a unit. A team of work-items, a power
// of two, folds a unit together; neighbouring work-items read neighbouring memory either way.
// Long rows are cut into pieces of `piece` elements, which a later launch folds in turn.
//
// A branch around a load, or a ragged vector, would hold up the loads after it. So a vector that
// does not fit starts early instead, and repeats some elements or, across rows, some results. Only
// a CPU has ragged vectors, across rows. On a GPU, OVERLAPPING says that WIDTH divides unevenly.
//
// The host defines ALONG_ROW, WIDTH, RESULT_WIDTH (the rows of a unit), OVERLAPPING, and the
// arguments rows, length, piece, team_shift, row_blocks and blocks.

enum { kStep = ALONG_ROW ? WIDTH : 1 };  // How far one vector reaches along a row.

// The work-items of one of NVIDIA's warps can exchange registers, and need no barrier.
#if defined(__NV_CL_C_VERSION) && GROUP_SIZE > 1
#define SHUFFLES 1
enum { kWarp = 32 };

// The word of the work-item whose number differs from this one's in the bit `gap`.
INLINE uint exchange(uint word, uint gap) {
  uint other;
  __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(word), "r"(gap));
  return other;
}
#else
#define SHUFFLES 0
#endif

typedef struct {
  uint row;
  int rows;  // Of the unit; none for a team past the last row, which still meets the barriers.
  uint piece;
  uint member;
  uint team;
  uint spacing;  // Between the work-items of a team.
  uint begin;
  uint end;
} Seat;

// A block is as many units, of one piece, as a work-group has teams.
INLINE Seat take_seat(const Context* cx, uint block) {
  const uint shift = GROUP_SIZE > 1 ? cx->arg.team_shift : 0, teams = GROUP_SIZE >> shift;
  const uint item = GROUP_SIZE > 1 ? get_local_id(0) : 0;
  Seat seat;
  seat.team = 1 << shift;
  seat.spacing = ALONG_ROW ? 1 : teams;
  seat.member = ALONG_ROW ? item & (seat.team - 1) : (item << shift) / GROUP_SIZE;
  const uint unit = ALONG_ROW ? item >> shift : item & (teams - 1);
  seat.row = (take_digit(&block, cx->arg.row_blocks) * teams + unit) * RESULT_WIDTH;
  seat.rows = seat.row < cx->arg.rows ? min((uint)RESULT_WIDTH, cx->arg.rows - seat.row) : 0;
  if (OVERLAPPING && !ALONG_ROW) seat.row = min(seat.row, cx->arg.rows - WIDTH);
  seat.piece = block;
  seat.begin = block * cx->arg.piece + seat.member * kStep;
  seat.end = seat.rows > 0 ? min(cx->arg.length, (block + 1) * cx->arg.piece) : 0;
  return seat;
}

INLINE int result_lanes(Seat seat) {
  return GROUP_SIZE == 1 && !ALONG_ROW ? seat.rows : RESULT_WIDTH;
}

INLINE int element_lanes(Seat seat) { return ALONG_ROW ? WIDTH : result_lanes(seat); }

// Where to read the vector for `position`. At the seat's end or past it that is earlier, and a fold
// leaves out the `position - start` steps that are repeated.
INLINE uint start_for(Seat seat, uint position) { return min(position, seat.end - kStep); }
