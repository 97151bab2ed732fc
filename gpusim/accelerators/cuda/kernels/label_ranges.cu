#include "labels.cuh"

// Lowers `least` to the minima of a, ~a, b and ~b. The complement turns a maximum into a minimum without
// overflow.
extern "C" __global__ void __launch_bounds__(LABEL_THREADS)
    label_ranges(const A* a, const B* b, long long size, long long* least) {
    constexpr long long LARGEST = 0x7fffffffffffffff;
    long long found[4] = {LARGEST, LARGEST, LARGEST, LARGEST};
    for_each_pair(a, b, size, [&](long long first, long long second) {
        found[0] = min(found[0], first), found[1] = min(found[1], ~first);
        found[2] = min(found[2], second), found[3] = min(found[3], ~second);
    });
#pragma unroll
    for (int at = 0; at < 4; ++at) {
        const long long value = warp_min(found[at]);
        if (!lane()) atomicMin(least + at, value);
    }
}
