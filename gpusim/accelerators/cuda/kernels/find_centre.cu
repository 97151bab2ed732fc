#include "halves.cuh"

// Adds the mean of the rows, each scaled to a length of 1, to the zeroed `centre`. A warp takes a row.
extern "C" __global__ void find_centre(Rows<X> rows, int n_rows, int width, double* centre) {
    const long long row = warp_in_grid();
    if (row >= n_rows) return;
    const double weight = inverse_length(row_sum(width, [&](int at) { return rows(row, at) * rows(row, at); }));
    for (int at = lane(); at < width; at += WARP) atomicAdd(centre + at, rows(row, at) * weight / n_rows);
}
