#include "labels.cuh"

constexpr int SHARED_CELLS = 12288;  // the 48 KB that any card gives a block

// Adds each item to table[a - a_min][b - b_min], and sets `strayed` if one lies outside. A block sees under
// 2**32 items.
extern "C" __global__ void __launch_bounds__(LABEL_THREADS)
    count_pairs(const A* a, const B* b, long long size, long long a_min, long long b_min, int height,
                int width, unsigned long long* table, int* strayed) {
    __shared__ unsigned cells[SHARED_CELLS];
    const int n_cells = height * width;
    bool outside = false;
    const auto cell_of = [&](unsigned long long first, unsigned long long second) {
        const unsigned long long row = first - a_min, column = second - b_min;
        const bool inside = row < height && column < width;
        outside |= !inside;
        return inside ? (int)row * width + (int)column : 0;
    };

    if (n_cells <= SHARED_CELLS) {
        for (int at = threadIdx.x; at < n_cells; at += blockDim.x) cells[at] = 0;
        __syncthreads();
        for_each_pair(a, b, size, [&](long long first, long long second) {
            atomicAdd(&cells[cell_of(first, second)], 1u);
        });
        __syncthreads();
        for (int at = threadIdx.x; at < n_cells; at += blockDim.x)
            if (cells[at]) atomicAdd(table + at, (unsigned long long)cells[at]);
    } else {
        // A run in one cell is added once, so that sorted labels and one huge cluster do not queue on one
        // address.
        int last = 0;
        unsigned long long run = 0;
        for_each_pair(a, b, size, [&](long long first, long long second) {
            const int cell = cell_of(first, second);
            if (cell != last && run) atomicAdd(table + last, run), run = 0;
            last = cell, ++run;
        });
        if (run) atomicAdd(table + last, run);
    }
    if (outside) *strayed = 1;
}
