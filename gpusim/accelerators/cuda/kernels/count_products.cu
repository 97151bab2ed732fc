#include "counts.cuh"
#include "region.cuh"

constexpr int GROUP_ROWS = 1024, BLOCK_WARPS = 4;

// Count fingerprints in groups of 1,024 rows, with each group's entries sorted by key.
struct CountLists {
    const long long* indptr;  // of the rows, so a group's entries start at indptr[group * GROUP_ROWS]
    const unsigned long long* keys;
    const unsigned* values;
    const short* rows;  // within the group
    int n_rows;
};

// The first place from `low` to `high` whose key is not before the one sought.
template <typename IsBefore>
__device__ inline long long first_not(const unsigned long long* keys, long long low, long long high,
                                      IsBefore is_before) {
    while (low < high) {
        const long long middle = (low + high) / 2;
        if (is_before(keys[middle])) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Sets a tile to the sums of the minima of the counts, or if `multiplies`, of their products. A warp takes
// one row of x and one group of y, and adds up the lists of the row's keys in shared memory.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP)
    count_products(CountRows x, CountLists y, Region region, int multiplies, Dot* tile) {
    __shared__ Dot all_sums[BLOCK_WARPS][GROUP_ROWS];
    Dot* sums = all_sums[threadIdx.x / WARP];
    const long long down = warp_in_grid() % region.height(), row = region.first_row + down;
    const long long first = (region.first_column / GROUP_ROWS + warp_in_grid() / region.height()) * GROUP_ROWS;
    if (first >= region.end_column) return;
    const int size = min((long long)GROUP_ROWS, y.n_rows - first);
    for (int at = lane(); at < size; at += WARP) sums[at] = 0;

    const long long group_start = y.indptr[first], group_end = y.indptr[first + size], row_end = x.indptr[row + 1];
    for (long long entry = x.indptr[row] + lane(); entry - lane() < row_end; entry += WARP) {
        long long start = 0, end = 0;
        unsigned count = 0;
        if (entry < row_end) {
            const unsigned long long key = x.keys[entry];
            // NVRTC 13.0 takes a lambda with an `auto` parameter for host code here.
            const auto is_less = [&](unsigned long long other) { return other < key; };
            const auto is_equal = [&](unsigned long long other) { return other == key; };
            start = first_not(y.keys, group_start, group_end, is_less);
            end = first_not(y.keys, start, min(group_end, start + size), is_equal);
            count = x.values[entry];
        }
        for (unsigned lanes = lanes_where(start < end); lanes; lanes &= lanes - 1) {
            const int owner = __ffs(lanes) - 1;
            const long long stop = from_lane(end, owner);
            const unsigned a = from_lane(count, owner);
            __syncwarp();  // no row is twice in one list, so only two lists can meet in one sum
            for (long long at = from_lane(start, owner) + lane(); at < stop; at += WARP)
                sums[y.rows[at]] += multiplies ? (Dot)a * y.values[at] : (Dot)min(a, y.values[at]);
        }
    }
    __syncwarp();
    for (int at = lane(); at < size; at += WARP)
        if (first + at >= region.first_column && first + at < region.end_column)
            tile[down * region.width() + (first + at - region.first_column)] = sums[at];
}
