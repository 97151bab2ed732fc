// Dense rows of any type, and sums along them that equal the CPU's bit for bit.
#include "primitives.cuh"

constexpr int FEATURE_CHUNK = 4096, MAX_LANE_FOLDS = 7;  // a chunk is WARP << MAX_LANE_FOLDS

struct Word {  // of packed bits
    unsigned long long bits;
};

template <typename T>
__device__ inline double value_at(const T* row, long long step, long long at) {
    return widened(row[at * step]);
}

__device__ inline double value_at(const Word* row, long long, long long at) {
    return row[at / 64].bits >> at % 64 & 1;
}

template <typename T>
struct Rows {
    const T* values;
    long long pitch, step;  // to the next row and to the next value, in elements

    __device__ double operator()(long long row, long long at) const {
        return value_at(values + row * pitch, step, at);
    }
};

template <int N>
struct Sums {
    double at[N];

    template <typename Make>
    __device__ static Sums of(Make make) {
        Sums sums;
#pragma unroll
        for (int i = 0; i < N; ++i) sums.at[i] = make(i);
        return sums;
    }

    __device__ static Sums none() {
        return of([](int) { return -0.0; });  // adding this changes no number, not even the sign of a 0
    }

    __device__ Sums operator+(Sums other) const {
        return of([&](int i) { return at[i] + other.at[i]; });
    }

    __device__ Sums of_lane(int source) const {
        return of([&](int i) { return from_lane(at[i], source); });
    }
};

// The sums of term(0) to term(width - 1), for up to a chunk, in the order of Python's `row_sums`: the upper
// half is folded onto the lower until one value is left. A whole warp calls it, and every lane gets the result.
template <int N, typename Term>
__device__ inline Sums<N> chunk_sums(int width, Term term) {
    const auto width_after = [&](int folds) { return ((width - 1) >> folds) + 1; };
    int lane_folds = 0;
    while (width_after(lane_folds) > WARP) ++lane_folds;

    // The first folds add values of one lane. It visits them as the leaves of a binary tree.
    Sums<N> waiting[MAX_LANE_FOLDS], sums;
    for (int leaf = 0; leaf < 1 << lane_folds; ++leaf) {
        int at = lane();
        bool exists = at < width_after(lane_folds);
        for (int fold = lane_folds; fold--;)
            if (leaf >> fold & 1) at += width_after(fold + 1), exists &= at < width_after(fold);
        sums = exists ? term(at) : Sums<N>::none();
        const int n_complete = __ffs(~leaf) - 1;  // subtrees that end with this leaf
#pragma unroll
        for (int fold = 0; fold < MAX_LANE_FOLDS; ++fold) {
            if (fold < n_complete) sums = waiting[fold] + sums;
            if (fold == n_complete) waiting[fold] = sums;
        }
    }
    for (int fold = lane_folds; width_after(fold) > 1; ++fold) {
        const int upper = lane() + width_after(fold + 1);
        const Sums<N> other = sums.of_lane(upper % WARP);
        if (upper < width_after(fold)) sums = sums + other;
    }
    return sums.of_lane(0);
}

// One sum over a whole row, a chunk after another.
template <typename Term>
__device__ inline double row_sum(int width, Term term) {
    double sum = -0.0;
    for (int start = 0; start < width; start += FEATURE_CHUNK)
        sum += chunk_sums<1>(min(FEATURE_CHUNK, width - start), [&](int at) {
                   return Sums<1>{term(start + at)};
               }).at[0];
    return sum;
}

// Prefetches a row's values, since a sum reads them one after another.
template <typename T>
__device__ inline void prefetch_row(Rows<T> rows, long long row, long long start, int size) {
    constexpr int LINE = 128 / sizeof(T);
    for (int at = lane() * LINE; at < size; at += WARP * LINE)
        prefetch(rows.values + row * rows.pitch + (start + at) * rows.step, L2);
}

__device__ inline void prefetch_row(Rows<Word>, long long, long long, int) {}
