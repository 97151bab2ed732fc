// The launcher supplies X and Y, the rows' types, and TERMS, which names one of the functions here.
#include "rows.cuh"

struct Pair {
    Rows<X> x;
    Rows<Y> y;
    long long row, column;
};

// NaN in xx marks values that the metric does not take.
__device__ inline double unless_bit(double value) { return value == 0 || value == 1 ? 0 : infinity() * 0; }

// The fourth sum counts the values whose square may be lost, so that their row does not pass for a zero row.
__device__ inline Sums<4> dots(Pair pair, long long at) {
    const double a = pair.x(pair.row, at), b = pair.y(pair.column, at);
    const bool is_tiny = (sizeof(X) == 8 && a != 0 && a * a == 0) || (sizeof(Y) == 8 && b != 0 && b * b == 0);
    return {a * b, a * a, b * b, is_tiny ? 1.0 : 0.0};
}

// For the Euclidean distance: the sums of the two rows' difference and a zero row.
__device__ inline Sums<4> differences(Pair pair, long long at) {
    const double difference = pair.x(pair.row, at) - pair.y(pair.column, at);
    return {0, difference * difference, 0, 0};
}

__device__ inline Sums<4> dots_of_bits(Pair pair, long long at) {
    const double a = pair.x(pair.row, at), b = pair.y(pair.column, at);
    return {a * b, a + unless_bit(a) + unless_bit(b), b, 0};
}

// For continuous Dice: the plain sums, and the overlap.
__device__ inline Sums<4> masked(Pair pair, long long at) {
    const double a = pair.x(pair.row, at), b = pair.y(pair.column, at);
    return {a * b, a + unless_bit(a) + unless_bit(b < 0 ? -1 : 0), b, b > 0 ? a : 0};
}

// For two rows of packed bits, where `at` counts words.
__device__ inline Sums<4> packed(Pair pair, long long at) {
    const auto a = reinterpret_cast<const unsigned long long*>(pair.x.values)[pair.row * pair.x.pitch + at];
    const auto b = reinterpret_cast<const unsigned long long*>(pair.y.values)[pair.column * pair.y.pitch + at];
    return {(double)__popcll(a & b), (double)__popcll(a), (double)__popcll(b), 0};
}

// Sets sums[chunk][4][pair]. Pair i is of x_taken[i] and y_taken[i], or where those are null, of row i.
// A warp takes one chunk of one pair.
extern "C" __global__ void sum_pairs(Rows<X> x, const long long* x_taken, Rows<Y> y, const long long* y_taken,
                                     long long n_pairs, long long width, double* sums) {
    const long long n_chunks = (width + FEATURE_CHUNK - 1) / FEATURE_CHUNK;
    const long long at = warp_in_grid() / n_chunks, chunk = warp_in_grid() % n_chunks;
    if (at >= n_pairs) return;
    const Pair pair = {x, y, x_taken ? x_taken[at] : at, y_taken ? y_taken[at] : at};
    const long long start = chunk * FEATURE_CHUNK;
    const int size = min((long long)FEATURE_CHUNK, width - start);
    prefetch_row(x, pair.row, start, size), prefetch_row(y, pair.column, start, size);
    const Sums<4> found = chunk_sums<4>(size, [&](int feature) { return TERMS(pair, start + feature); });
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (lane() == i) sums[(chunk * 4 + i) * n_pairs + at] = found.at[i];
}
