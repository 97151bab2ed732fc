// Everything that names an instruction or works across a warp.

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % WARP; }

__device__ inline long long thread_in_grid() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline long long warp_in_grid() { return thread_in_grid() / WARP; }

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }

// A value that other blocks may be changing.
template <typename T>
__device__ inline T latest(const T* address) {
    return *static_cast<const volatile T*>(address);
}

// A bit for each lane where the condition holds.
__device__ inline unsigned lanes_where(bool condition) { return __ballot_sync(ALL_LANES, condition); }

// How many of these lanes come before this one.
__device__ inline int place_among(unsigned lanes) { return __popc(lanes & ((1u << lane()) - 1)); }

template <typename T>
__device__ inline T from_lane(T value, int source) {
    return __shfl_sync(ALL_LANES, value, source);
}

template <typename T>
__device__ inline T warp_min(T value) {
    for (int distance = WARP / 2; distance; distance /= 2) {
        const T other = __shfl_xor_sync(ALL_LANES, value, distance);
        value = other < value ? other : value;
    }
    return value;
}

__device__ inline unsigned warp_or(unsigned bits) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(ALL_LANES, bits);
#else
    for (int distance = WARP / 2; distance; distance /= 2) bits |= __shfl_xor_sync(ALL_LANES, bits, distance);
    return bits;
#endif
}

// Multiplies 16 rows by 8 columns, over 256 bits. With g = lane / 4 and t = lane % 4, a lane gives 64 bits
// each of row g (x, z), row g + 8 (y, w) and column g, and adds to those rows' counts for columns 2t and
// 2t + 1. Turing counts the bits that differ, and later cards those in common.
#if __CUDA_ARCH__ >= 800
__device__ inline void multiply_bits(int (&upper)[2], int (&lower)[2], uint4 rows, unsigned low,
                                     unsigned high) {
    asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])
        : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(low), "r"(high));
}
#elif __CUDA_ARCH__ >= 750
#define COUNTS_DIFFERENCES
__device__ inline void multiply_bits(int (&upper)[2], int (&lower)[2], uint4 rows, unsigned low,
                                     unsigned high) {
    const auto add = [](int (&counts)[2], unsigned row, unsigned column) {
        asm("mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(counts[0]), "+r"(counts[1])
            : "r"(row), "r"(column));
    };
    add(upper, rows.x, low), add(lower, rows.y, low), add(upper, rows.z, high), add(lower, rows.w, high);
}
#endif

struct Half {
    unsigned short bits;
};

// To float64. CuPy compiles a plain cast so that it takes a subnormal float32 for 0.
template <typename T>
__device__ inline double widened(T value) {
    return value;
}

__device__ inline double widened(float value) {
    double result;
    asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
    return result;
}

__device__ inline double widened(Half value) {
    double result;
    asm("cvt.f64.f16 %0, %1;" : "=d"(result) : "h"(value.bits));
    return result;
}

__device__ inline Half to_half(double value) {
    Half result;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(result.bits) : "d"(value));
    return result;
}

__device__ inline float rough_reciprocal(float value) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

enum Cache { L1, L2 };

__device__ inline void prefetch(const void* address, Cache cache) {
    if (cache == L1) asm volatile("prefetch.global.L1 [%0];" : : "l"(address));
    else asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}
