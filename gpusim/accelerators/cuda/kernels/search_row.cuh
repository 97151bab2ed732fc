// Searches a tile that a product has left in memory. A warp takes one row, a segment at a time, and several
// warps may take turns along it. The kernel describes that row by an object with these functions:
//
//   estimate(column)       a cheap upper bound on the score, as a float or a double
//   lowest(column)         the tightest bounds, in float64
//   highest(column)
//   score(column, wanted)  the exact score; the whole warp calls it together
#include "keepers.cuh"
#include "region.cuh"

constexpr int SEGMENT_STEPS = 32, SEGMENT = SEGMENT_STEPS * WARP;

__device__ inline int row_of_warp(Region region) { return region.first_row + warp_in_grid() % region.height(); }

template <typename Row>
__device__ inline void search_row(const Row& source, Region region, int splits, const Keeper& keeper) {
    const int row = row_of_warp(region), split = warp_in_grid() / region.height();
    if (split >= splits) return;
    // Tiles come from left to right, and segments from right to left. So scores that rise steadily, as along
    // a trajectory, do not each beat all before them.
    for (int segment = (region.width() - 1) / SEGMENT - split; segment >= 0; segment -= splits) {
        const int start = region.first_column + segment * SEGMENT, first = start + lane();
        const int n_steps = min(SEGMENT_STEPS, (region.end_column - start + WARP - 1) / WARP);
        using Estimate = decltype(source.estimate(0));
        const Estimate floor = keeper.floor(row);
        Estimate peak = floor;
        unsigned passing = 0;
        int best = -1;
#pragma unroll 8
        for (int step = 0; step < n_steps; ++step) {
            const int column = first + step * WARP;
            const Estimate estimate = source.estimate(min(column, region.end_column - 1));
            if (estimate < floor || !region.has(row, column) || !keeper.allowed.has(column)) continue;
            passing |= 1u << step;
            if (!(estimate < peak)) peak = estimate, best = column;
        }
        unsigned steps = warp_or(passing);
        if (!steps) continue;

        // Each lane's best pair raises the floor before any is scored.
        const double lowest = source.lowest(best < 0 ? start : best);
        keeper.promise(row, {lowest, max(best, 0)}, best >= 0 && lowest == lowest);
        for (; steps; steps &= steps - 1) {
            const int step = __ffs(steps) - 1, column = min(first + step * WARP, region.end_column - 1);
            const bool wanted = passing >> step & 1 && !(source.highest(column) < keeper.floor(row));
            if (!lanes_where(wanted)) continue;
            if (!keeper.offer(split, row, {source.score(column, wanted), column}, wanted)) return;
        }
    }
}
