#include "primitives.cuh"

// Count fingerprints, as compressed rows with ascending keys.
struct CountRows {
    const long long* indptr;
    const unsigned long long* keys;
    const unsigned* values;
};

// Calls visit(a, b) with the two counts of each key that the rows share. One thread does it alone.
template <typename Visit>
__device__ inline void for_each_shared(CountRows x, long long row, CountRows y, long long column,
                                       Visit visit) {
    const long long x_end = x.indptr[row + 1], y_end = y.indptr[column + 1];
#pragma unroll 1
    for (long long i = x.indptr[row], j = y.indptr[column]; i < x_end && j < y_end;) {
        const unsigned long long a = x.keys[i], b = y.keys[j];
        if (a == b) visit(x.values[i], y.values[j]);
        i += a <= b, j += b <= a;
    }
}
