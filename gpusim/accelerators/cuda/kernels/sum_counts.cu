#include "counts.cuh"

// `sum_pairs` for count fingerprints: the sum of the minima and the two totals, or if `multiplies`, the dot
// products of the counts themselves. A thread takes a pair.
extern "C" __global__ void sum_counts(CountRows x, const long long* x_taken, CountRows y,
                                      const long long* y_taken, long long n_pairs, int multiplies, double* sums) {
    const long long at = thread_in_grid();
    if (at >= n_pairs) return;
    const auto product = [&](CountRows a, long long row, CountRows b, long long column) {
        double sum = 0;
        for_each_shared(a, row, b, column, [&](unsigned p, unsigned q) {
            sum += multiplies ? (double)p * q : (double)min(p, q);
        });
        return sum;
    };
    const long long row = x_taken ? x_taken[at] : at, column = y_taken ? y_taken[at] : at;
    sums[at] = product(x, row, y, column);
    sums[n_pairs + at] = product(x, row, x, row);
    sums[2 * n_pairs + at] = product(y, column, y, column);
    sums[3 * n_pairs + at] = 0;
}
