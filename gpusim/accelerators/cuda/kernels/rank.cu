#include "keepers.cuh"

// Merges each row's lists into its best k, and writes those to the row's place in `ids` and `scores`: in
// order if `in_order`, which takes k * k steps. A warp takes a row, with 2k + 32 places in `scratch`.
extern "C" __global__ void rank(BestHits best, int n_rows, HitList scratch, const int* row_ids,
                                long long first_id, int in_order, long long* ids, double* scores) {
    const long long at = warp_in_grid();
    if (at >= n_rows) return;
    const int row = best.first_row + at, k = best.k, *sizes = best.sizes + at * best.n_lists;
    const HitList lists = best.lists.from(at * best.n_lists * best.capacity);
    const HitList merged = scratch.from(at * (2 * k + WARP));
    int longest = 0, size = 0;
    for (int list = lane(); list < best.n_lists; list += WARP) longest = max(longest, sizes[list]);
    const long long n_places = (long long)-warp_min(-longest) * best.n_lists;

    for (long long place = lane(); place - lane() < n_places; place += WARP) {
        const long long list = place % best.n_lists, depth = place / best.n_lists;
        const bool exists = depth < sizes[list];
        const Hit hit = exists ? lists[list * best.capacity + depth] : worst_hit();
        size = best.add(row, merged, size, hit, exists && hit.score >= best.floor(row));
    }
    if (size > k) merged.keep_best(size, k), size = k;
    __syncwarp();

    const long long start = (long long)(row_ids ? row_ids[row] : row) * k;
    for (int own = lane(); own < size; own += WARP) {
        const Hit hit = merged[own];
        int place = in_order ? 0 : own;
        for (int other = 0; in_order && other < size; ++other) place += merged[other].beats(hit);
        ids[start + place] = first_id + hit.id, scores[start + place] = hit.score;
    }
}
