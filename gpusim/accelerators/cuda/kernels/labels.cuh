// The launcher supplies A and B, the two label types.
#include "primitives.cuh"

constexpr int LABEL_THREADS = 512;

// Calls visit(a[i], b[i]) on this thread's items, with several loads in flight.
template <typename Visit>
__device__ inline void for_each_pair(const A* a, const B* b, long long size, Visit visit) {
    constexpr int BATCH = 4;
    const long long stride = (long long)gridDim.x * blockDim.x;
    long long at = thread_in_grid();
    for (; at + (BATCH - 1) * stride < size; at += BATCH * stride) {
        long long first[BATCH], second[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i)
            first[i] = __ldg(a + at + i * stride), second[i] = __ldg(b + at + i * stride);
#pragma unroll
        for (int i = 0; i < BATCH; ++i) visit(first[i], second[i]);
    }
    for (; at < size; at += stride) visit(a[at], b[at]);
}
