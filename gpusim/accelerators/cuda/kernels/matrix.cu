#include "formula.cuh"
#include "region.cuh"
#include "tile.cuh"

// Scores a region of bits that starts on a block's edge, computing in Real. `out` is that rectangle, or if
// `condensed`, the whole upper triangle in SciPy's order. `splits` blocks have the same rows, and take turns
// along y.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    matrix(Panels x, Panels y, Region region, int splits, Formula formula, int condensed, Score* out) {
    const Share share(region.first_row + blockIdx.x / splits * BLOCK_SIDE);
    const int height = min(TILE_ROWS, region.end_row - share.row), end = region.end_column;
    if (height <= 0) return;
    const Real lane_xx = x.totals[share.row + lane()];
    const long long row = share.row;
    const long long start = condensed ? row * end - row * (row + 1) / 2 - row - 1
                                      : (row - region.first_row) * region.width() - region.first_column;

    for (int column = region.first_column + share.column(blockIdx.x % splits); column < end;
         column += splits * BLOCK_SIDE) {
        if (condensed && column + TILE_COLUMNS <= share.row) continue;
        const int left = column + lane(), right = left + WARP;
        const Real left_yy = y.totals[left], right_yy = y.totals[right];
        const Staged tile(Tile(x, share.row, y, column));
        const int next = column + splits * BLOCK_SIDE;
        if (next < end) prefetch_columns(y, next, share.row, L1);

        // A column is written down to the tile's end, or in a triangle, to the diagonal.
        const int left_height = left >= end ? 0 : condensed ? left - share.row : height;
        const int right_height = right >= end ? 0 : condensed ? right - share.row : height;
        Score* line = out + (start + left);
        int pitch = condensed ? end - share.row - 2 : region.width();
#pragma unroll 4
        for (int at = 0; at < height; ++at) {
            const Real xx = from_lane(lane_xx, at);
            const Score left_score = formula.score<Real>(tile.count(at, 0), xx, left_yy);
            const Score right_score = formula.score<Real>(tile.count(at, 1), xx, right_yy);
            // Streaming stores leave the operands in the L2 cache.
            if (at < left_height) __stcs(line, left_score);
            if (at < right_height) __stcs(line + WARP, right_score);
            line += pitch;
            pitch -= condensed;
        }
    }
}
