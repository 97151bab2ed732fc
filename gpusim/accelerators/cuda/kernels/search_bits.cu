#include "candidates.cuh"
#include "counts.cuh"

// The step, from `low` to `high`, where the columns have a total of about `xx`.
__device__ inline int step_near(const int* y_totals, int low, int high, int xx) {
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (y_totals[middle * BLOCK_SIDE] < xx) low = middle;
        else high = middle - 1;
    }
    return low;
}

// Searches a region of bits, or if SKETCHED, of the sketches of `x_counts` and `y_counts`. `splits` blocks
// have the same rows, and take turns along y. Those start one after another, so the later ones find a floor.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    search_bits(Panels x, Panels y, CountRows x_counts, CountRows y_counts, Region region, int splits,
                Formula formula, Keeper keeper) {
    const int n_row_blocks = gridDim.x / splits, split = blockIdx.x / n_row_blocks;
    const Share share(region.first_row + blockIdx.x % n_row_blocks * BLOCK_SIDE);
    Queries queries(formula, x, y, region, share.row);
    bool is_full = false;

    const auto keep = [&](Candidate candidate, bool exists) {
        const int row = share.row + candidate.row, id = y.ids[candidate.column];
        unsigned xy = SKETCHED ? 0 : candidate.common;
        if (SKETCHED && exists)
            for_each_shared(x_counts, x.ids[row], y_counts, id, [&](unsigned a, unsigned b) { xy += min(a, b); });
        const Hit hit = {formula.score<double>(xy, x.totals[row], y.totals[candidate.column]), id};
        is_full = is_full || !keeper.offer(split * WARPS_ACROSS + share.side, row, hit, exists);
    };

    // Columns of a like total come first, then fuller ones, then emptier ones, so that the floors rise early.
    const int first = max(region.first_column, region.pairs == UPPER_TRIANGLE ? share.block_row : 0) / BLOCK_SIDE;
    const int end = (region.end_column + BLOCK_SIDE - 1) / BLOCK_SIDE;
    const int start = step_near(y.totals, first, end - 1, x.totals[share.block_row]);
    const auto column_of = [&](int turn) {
        return turn >= end - first ? -1 : share.column(start + turn < end ? start + turn : end - 1 - turn);
    };

    for (int turn = split; turn < end - first; turn += splits) {
        queries.scan(column_of(turn), column_of(turn + splits), keeper, keep);
        if (__syncthreads_or(is_full)) return;  // it also keeps the warps on the same operands
    }
    queries.flush(keep);
}
