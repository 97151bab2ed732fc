// Plain loops in place of the precompiled device code that CuPy calls: cuBLAS, CUB and Thrust.
#include <algorithm>
#include <cfenv>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "host.h"

struct BadAddress {};
static int card;  // of the work that is running

template <typename T>
static T* items(const void* address, size_t count) {
    char* bytes = reachable(address, count * sizeof(T), card);
    if (count && (!bytes || (size_t)address % sizeof(T))) throw BadAddress();
    return (T*)bytes;
}

template <typename Work>
static int later(const void* stream, const char* name, Work work) {
    count_launch(name);
    return enqueue((Stream*)stream, [=, queued_on = current_card] {
        try {
            card = queued_on, work();
        } catch (BadAddress) {
            report_fault(std::string(name) + ": an array is misaligned, too short or on another card");
        }
    });
}

// ---- cuBLAS

enum { BLAS_INVALID = 7, BLAS_UNSUPPORTED = 15, REAL_32 = 0, REAL_64 = 1, REAL_16 = 2 };
enum { COMPUTE_32 = 68, FAST_TF32 = 77 };

struct Handle {
    Stream* stream;
    int pointer_mode, math_mode;
};

API(cublasCreate)(Handle** handle) { return *handle = new Handle{}, 0; }
API(cublasDestroy)(Handle* handle) { return delete handle, 0; }
API(cublasGetVersion)(Handle*, int* version) { return *version = 130000, 0; }
API(cublasSetStream)(Handle* handle, Stream* stream) { return handle->stream = stream, 0; }
API(cublasGetStream)(Handle* handle, Stream** stream) { return *stream = handle->stream, 0; }
API(cublasSetPointerMode)(Handle* handle, int mode) { return handle->pointer_mode = mode, 0; }
API(cublasGetPointerMode)(Handle* handle, int* mode) { return *mode = handle->pointer_mode, 0; }
API(cublasSetMathMode)(Handle* handle, int mode) { return handle->math_mode = mode, 0; }
API(cublasGetMathMode)(Handle* handle, int* mode) { return *mode = handle->math_mode, 0; }

static float to_tf32(float value) {
    u32 bits;
    memcpy(&bits, &value, 4), bits = (bits + 0x1000) & ~0x1fffu, memcpy(&value, &bits, 4);
    return value;
}

template <typename T, typename Sum, typename Out = T>
static int gemm(Handle* handle, int turn_a, int turn_b, long m, long n, long k, const void* alpha_at, const void* a_at,
                long lda, const void* b_at, long ldb, const void* beta_at, void* c_at, long ldc, bool tf32 = false) {
    if (handle->pointer_mode) return BLAS_UNSUPPORTED;
    if (m < 0 || n < 0 || k < 0 || ldc < std::max(1l, m)) return BLAS_INVALID;
    if (lda < std::max(1l, turn_a ? k : m) || ldb < std::max(1l, turn_b ? n : k)) return BLAS_INVALID;
    const Sum alpha = *(Sum*)alpha_at, beta = *(Sum*)beta_at;
    const auto extent = [](long down, long across, long ld) { return down && across ? (across - 1) * ld + down : 0; };
    later(handle->stream, sizeof(T) == 2 ? "hgemm" : sizeof(T) == 4 ? "sgemm" : "dgemm", [=] {
        const T* a = items<T>(a_at, turn_a ? extent(k, m, lda) : extent(m, k, lda));
        const T* b = items<T>(b_at, turn_b ? extent(n, k, ldb) : extent(k, n, ldb));
        Out* c = items<Out>(c_at, extent(m, n, ldc));
        fesetround(sizeof(T) == 2 ? FE_TOWARDZERO : FE_TONEAREST);  // tensor cores truncate their sums
        const auto input = [=](Sum value) -> Sum { return tf32 ? to_tf32(value) : value; };
        std::vector<Sum> columns(m * k), sums(m);
        for (long i = 0; i < m; ++i)
            for (long l = 0; l < k; ++l) columns[l * m + i] = input(turn_a ? a[i * lda + l] : a[l * lda + i]);
        for (long j = 0; j < n; ++j) {
            std::fill(sums.begin(), sums.end(), 0);
            for (long l = 0; l < k; ++l) {
                const Sum factor = input(turn_b ? b[l * ldb + j] : b[j * ldb + l]), *column = columns.data() + l * m;
                for (long i = 0; i < m; ++i) sums[i] += column[i] * factor;
            }
            for (long i = 0; i < m; ++i) c[j * ldc + i] = alpha * sums[i] + (beta ? beta * (Sum)c[j * ldc + i] : 0);
        }
        fesetround(FE_TONEAREST);
    });
    return 0;
}

#define GEMM(name, T)                                                                                       \
    API(name)(Handle * handle, int ta, int tb, int m, int n, int k, T* alpha, T* a, int lda, T* b, int ldb, \
              T* beta, T* c, int ldc) {                                                                     \
        return gemm<T, T>(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);                    \
    }
GEMM(cublasSgemm, float)
GEMM(cublasDgemm, double)

API(cublasGemmStridedBatchedEx)(Handle* handle, int ta, int tb, int m, int n, int k, void* alpha, char* a, int a_type,
                                int lda, s64 a_step, char* b, int b_type, int ldb, s64 b_step, void* beta, char* c,
                                int c_type, int ldc, s64 c_step, int batches, int compute, int) {
    if (a_type != b_type || a_type != c_type || a_type > REAL_16) return BLAS_UNSUPPORTED;
    const auto run = a_type == REAL_32 ? gemm<f32, f32> : a_type == REAL_64 ? gemm<f64, f64> : gemm<f16, f32>;
    const int size = a_type == REAL_32 ? 4 : a_type == REAL_64 ? 8 : 2;
    for (; batches--; a += a_step * size, b += b_step * size, c += c_step * size)
        if (int status = run(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, compute == FAST_TF32))
            return status;
    return 0;
}

API(cublasGemmEx)(Handle* handle, int ta, int tb, int m, int n, int k, void* alpha, char* a, int a_type, int lda,
                  char* b, int b_type, int ldb, void* beta, char* c, int c_type, int ldc, int compute, int algorithm) {
    if (a_type == REAL_16 && b_type == REAL_16 && c_type == REAL_32 && compute == COMPUTE_32)
        return gemm<f16, f32, f32>(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    return hostcuda_cublasGemmStridedBatchedEx(handle, ta, tb, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0,
                                               beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

// ---- CUB and Thrust. CuPy's modules look these names up, and find ours first.

template <typename Work>
static void typed(const void* stream, const char* name, int type, Work work) {
    later(stream, name, [=] {
        switch (type) {  // CuPy's numbering
            case 0: return work(s8());
            case 1: return work(u8());
            case 2: return work(s16());
            case 3: return work(u16());
            case 4: return work(s32());
            case 5: return work(u32());
            case 6: return work(s64());
            case 7: return work(u64());
            case 8: return work(f16());
            case 9: return work(f32());
            case 10: return work(f64());
            case 13: return work(bool());
            default: report_fault(std::string(name) + ": the emulation lacks this dtype");
        }
    });
}

enum { SUM, MIN, MAX, ARGMIN, ARGMAX, CUMSUM, CUMPROD, PROD };
constexpr size_t WORKSPACE = 256;
constexpr int MAX_BLOCK_SUM = 1 << 16;  // longer sums go by halves, as many blocks would share them
struct CUstream_st;
typedef const std::vector<long>& Shape;

// The first extreme. A NaN beats every number.
template <typename T>
static int extreme(const T* x, int size, bool least) {
    int best = 0;
    for (int at = 1; at < size && x[best] == x[best]; ++at)
        if (x[at] != x[at] || (least ? x[at] < x[best] : x[at] > x[best])) best = at;
    return best;
}

template <typename T>
static T reduce(const T* x, int size, int op) {
    if (op == MIN || op == MAX) return x[extreme(x, size, op == MIN)];
    if (size < 2) return size ? *x : T(op == PROD);
    const T left = reduce(x, size / 2, op), right = reduce(x + size / 2, size - size / 2, op);
    return op == SUM ? left + right : left * right;
}

// CUB's order, in which each thread of a block adds its share. In whole tiles of an aligned row a thread loads four
// neighbours at once, so equal rows at different addresses round differently.
template <typename T>
static T block_sum(const T* x, size_t size) {
    constexpr size_t THREADS = 256, VECTOR = 4, TILE = THREADS * 64 / std::max<size_t>(sizeof(T), 4);
    const size_t vectored = (size_t)x % std::min<size_t>(VECTOR * sizeof(T), 16) ? 0 : size / TILE * TILE;
    T sums[THREADS] = {};
    for (size_t at = 0; at < size; ++at) sums[(at < vectored ? at / VECTOR : at) % THREADS] += x[at];
    return reduce(sums, std::min(size, THREADS), SUM);
}

void cub_device_segmented_reduce(void*, size_t&, void* x, void* y, int count, int size, CUstream_st* stream, int op,
                                 int type) {
    typed(stream, "cub_reduce", type, [=]<typename T>(T) {
        const T* values = items<T>(x, (size_t)count * size);
        if (op == ARGMIN || op == ARGMAX) return void(*items<int>(y, 1) = extreme(values, size, op == ARGMIN));
        T* results = items<T>(y, count);
        for (size_t at = 0; at < (size_t)count; ++at, values += size)
            results[at] = op == SUM && size <= MAX_BLOCK_SUM ? block_sum(values, size) : reduce(values, size, op);
    });
}

void cub_device_reduce(void* space, size_t& bytes, void* x, void* y, int size, CUstream_st* stream, int op, int type) {
    cub_device_segmented_reduce(space, bytes, x, y, 1, size, stream, op, type);
}

void cub_device_scan(void*, size_t&, void* x, void* y, int size, CUstream_st* stream, int op, int type) {
    typed(stream, "cub_scan", type, [=]<typename T>(T) {
        const T* values = items<T>(x, size);
        const auto step = [=](T a, T b) { return op == CUMSUM ? a + b : a * b; };
        std::partial_sum(values, values + size, items<T>(y, size), step);
    });
}

void cub_device_histogram_even(void*, size_t&, void* x, void* y, int levels, int low, int high, size_t size,
                               CUstream_st* stream, int type) {
    typed(stream, "cub_histogram", type, [=]<typename T>(T) {
        const T* values = items<T>(x, size);
        s64* counts = items<s64>(y, levels - 1);
        std::fill_n(counts, levels - 1, 0);
        for (size_t at = 0; at < size; ++at)
            if (const s64 value = values[at]; value >= low && value < high)
                ++counts[(value - low) * (levels - 1) / (high - low)];
    });
}

size_t cub_device_reduce_get_workspace_size(void*, void*, int, CUstream_st*, int, int) { return WORKSPACE; }
size_t cub_device_scan_get_workspace_size(void*, void*, int, CUstream_st*, int, int) { return WORKSPACE; }
size_t cub_device_segmented_reduce_get_workspace_size(void*, void*, int, int, CUstream_st*, int, int) {
    return WORKSPACE;
}
size_t cub_device_histogram_even_get_workspace_size(void*, void*, int, int, int, size_t, CUstream_st*, int) {
    return WORKSPACE;
}
size_t cub_device_histogram_range_get_workspace_size(void*, void*, int, void*, size_t, CUstream_st*, int) {
    return report_fault("the emulation lacks cupy.histogram"), WORKSPACE;
}
void cub_device_histogram_range(void*, size_t&, void*, void*, int, void*, size_t, CUstream_st*, int) {}

// Stable, with NaN last.
template <typename T>
static void order_by(const T* keys, size_t* order, size_t size, bool descending) {
    std::stable_sort(order, order + size, [=](size_t i, size_t j) {
        return keys[j] != keys[j] ? keys[i] == keys[i] : descending ? keys[j] < keys[i] : keys[i] < keys[j];
    });
}

void thrust_argsort(int type, size_t* indices, void* data, void*, Shape shape, long stream, void*, bool descending) {
    const size_t width = shape.back(), size = std::accumulate(shape.begin(), shape.end(), 1l, std::multiplies());
    typed((void*)stream, "sort", type, [=]<typename T>(T) {
        std::vector<size_t> order(width);
        std::vector<char> copy(width * sizeof(T));
        for (size_t start = 0; start < size; start += width) {
            T* row = items<T>((T*)data + start, width);
            std::iota(order.begin(), order.end(), 0), order_by(row, order.data(), width, descending);
            const T* before = (T*)memcpy(copy.data(), row, copy.size());
            for (size_t at = 0; at < width; ++at) row[at] = before[order[at]];
            if (indices) std::copy(order.begin(), order.end(), items<size_t>(indices + start, width));
        }
    });
}

void thrust_sort(int type, void* data, size_t* keys, Shape shape, long stream, void* memory, bool descending) {
    thrust_argsort(type, nullptr, data, keys, shape, stream, memory, descending);
}

// CuPy 14.2 sorts only upwards.
void thrust_argsort(int type, size_t* indices, void* data, void* keys, Shape shape, long stream, void* memory) {
    thrust_argsort(type, indices, data, keys, shape, stream, memory, false);
}

void thrust_sort(int type, void* data, size_t* keys, Shape shape, long stream, void* memory) {
    thrust_sort(type, data, keys, shape, stream, memory, false);
}

void thrust_lexsort(int type, size_t* indices, void* keys, size_t n_keys, size_t size, long stream, void*) {
    typed((void*)stream, "lexsort", type, [=]<typename T>(T) {
        size_t* order = items<size_t>(indices, size);
        std::iota(order, order + size, 0);
        for (size_t at = 0; at < n_keys; ++at) order_by(items<T>(keys, n_keys * size) + at * size, order, size, false);
    });
}
