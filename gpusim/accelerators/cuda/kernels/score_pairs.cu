#include "formula.cuh"

// Adds up the chunks of `sum_pairs`, in order, and scores each pair. It sets `unusual` if a row is neither
// all zero nor of a squared norm from `low` to `high`, or if a score is infinite.
extern "C" __global__ void score_pairs(const double* sums, long long n_chunks, long long n_pairs,
                                       Formula formula, int masked, double low, double high, double* scores,
                                       int* unusual) {
    const long long at = thread_in_grid();
    if (at >= n_pairs) return;
    double total[4] = {-0.0, -0.0, -0.0, -0.0};
#pragma unroll 4
    for (long long chunk = 0; chunk < n_chunks; ++chunk)
#pragma unroll
        for (int i = 0; i < 4; ++i) total[i] += sums[(chunk * 4 + i) * n_pairs + at];
    if (masked) formula.width = total[3];
    scores[at] = formula.score(total[0], total[1], total[2]);
    const auto is_usual = [&](double norm) { return (norm >= low && norm <= high) || (!norm && !total[3]); };
    if (!(is_usual(total[1]) && is_usual(total[2]) && scores[at] < infinity())) *unusual = 1;
}
