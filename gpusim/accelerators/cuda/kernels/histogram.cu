// The launcher supplies Dot and Norm as stored, Real to compute in, Score to round to, and Key, the integer
// of Score's size.
#include "formula.cuh"
#include "region.cuh"

constexpr int SHARED_COUNTERS = 8192, SEGMENT = 32 * WARP;

// Scores as integers in the same order, since most cards compare those far faster than doubles.
__device__ inline int ordered(float score) {
    const int bits = __float_as_int(score);
    return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

__device__ inline long long ordered(double score) {
    const long long bits = __double_as_longlong(score);
    return bits < 0 ? -(bits & 0x7fffffffffffffffll) : bits;
}

struct Bins {
    const Key* starts;  // ascending, from the least Key; the last bin has no end
    int size;
    float origin, scale;  // for a first guess, which is right if the bins are equal

    __device__ int find(Score score) const {
        const Key key = ordered(score);
        int low = (int)fminf(fmaxf(((float)score - origin) * scale, 0), size - 2), high = low + 1;
        if (key < __ldg(starts + low)) high = low, low = 0;
        else if (key >= __ldg(starts + high)) low = high, high = size;
        while (high - low > 1) {
            const int middle = (low + high) / 2;
            if (key < __ldg(starts + middle)) high = middle;
            else low = middle;
        }
        return low;
    }
};

// Scores a tile of xy and adds to `counts`. A block keeps `copies` of each counter in shared memory, so that
// lanes seldom wait for one another; with 0 copies, the bins are too many for that.
extern "C" __global__ void histogram(const Dot* tile, const Norm* xx, const Norm* yy, Region region,
                                     Formula formula, Bins bins, int copies, unsigned long long* counts) {
    __shared__ unsigned counters[SHARED_COUNTERS];
    for (int at = threadIdx.x; at < bins.size * copies; at += blockDim.x) counters[at] = 0;
    __syncthreads();
    const long long n_segments = (region.width() + SEGMENT - 1) / SEGMENT;
    for (long long task = warp_in_grid(); task < n_segments * region.height(); task += gridDim.x * blockDim.x / WARP) {
        const int down = task % region.height(), start = task / region.height() * SEGMENT;
        const Dot* xy = tile + (long long)down * region.width();
        const Real row_xx = xx[down];
#pragma unroll 4
        for (int across = start + lane(); across < min(start + SEGMENT, region.width()); across += WARP) {
            const int bin = bins.find(formula.score<Real>(__ldg(xy + across), row_xx, __ldg(yy + across)));
            if (!region.has(region.first_row + down, region.first_column + across)) continue;
            if (copies) atomicAdd(counters + bin * copies + (lane() & (copies - 1)), 1u);
            else atomicAdd(counts + bin, 1ull);
        }
    }
    __syncthreads();
    for (int bin = threadIdx.x; copies && bin < bins.size; bin += blockDim.x) {
        unsigned long long count = 0;
        for (int copy = 0; copy < copies; ++copy) count += counters[bin * copies + ((copy + bin) & (copies - 1))];
        if (count) atomicAdd(counts + bin, count);
    }
}
