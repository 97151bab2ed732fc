#include "candidates.cuh"

constexpr int LANES_PER_MEMBER = WARP / GROUP_ROWS;

// A threshold search of a region of bits, in which each GROUP_ROWS columns in turn are a group. The product
// is with the groups' unions, and the members of a group that passes are counted from their own words.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)
    search_groups(Panels x, Panels unions, const unsigned long long* x_words,
                  const unsigned long long* y_words, int n_words, const int* y_ids, Region region, int splits,
                  Formula formula, Keeper keeper) {
    const int n_row_blocks = gridDim.x / splits, split = blockIdx.x / n_row_blocks;
    const Share share(region.first_row + blockIdx.x % n_row_blocks * BLOCK_SIDE);
    const int first_column = max(region.first_column, region.pairs == UPPER_TRIANGLE ? share.block_row : 0);
    const Region groups = {region.first_row, region.end_row, first_column / GROUP_ROWS,
                           (region.end_column + GROUP_ROWS - 1) / GROUP_ROWS, ALL_PAIRS};
    Queries queries(formula, x, unions, groups, share.row);
    bool is_full = false;

    // The warp takes one group at a time, so that neighbouring lanes read neighbouring words.
    const auto keep = [&](Candidate candidate, bool exists) {
        for (unsigned waiting = lanes_where(exists); waiting; waiting &= waiting - 1) {
            const int source = __ffs(waiting) - 1, row = share.row + from_lane((int)candidate.row, source);
            const int column = from_lane(candidate.column, source) * GROUP_ROWS + lane() / LANES_PER_MEMBER;
            const int id = y_ids[column];
            const bool wanted = column >= first_column && region.has(row, column) && keeper.allowed.has(id);
            const unsigned long long *a = x_words + (long long)x.ids[row] * n_words,
                                     *b = y_words + (long long)id * n_words;
            unsigned xy = 0;
            for (int word = lane() % LANES_PER_MEMBER; wanted && word < n_words; word += LANES_PER_MEMBER)
                xy += __popcll(a[word] & b[word]);
            for (int distance = 1; distance < LANES_PER_MEMBER; distance *= 2)
                xy += from_lane(xy, lane() ^ distance);
            const Hit hit = {formula.score<double>(xy, x.totals[row], unions.totals[column]), id};
            is_full = is_full || !keeper.offer(0, row, hit, wanted && lane() % LANES_PER_MEMBER == 0);
        }
    };

    const int end = (groups.end_column + BLOCK_SIDE - 1) / BLOCK_SIDE;
    for (int step = groups.first_column / BLOCK_SIDE + split; step < end; step += splits) {
        queries.scan(share.column(step), step + splits < end ? share.column(step + splits) : -1, keeper, keep);
        if (__syncthreads_or(is_full)) return;  // it also keeps the warps on the same operands
    }
    queries.flush(keep);
}
