#include "formula.cuh"

constexpr int ROWS_PER_THREAD = 8;

// out[i][j] = formula(xy[i][j], xx[i], yy[j]), where `out` may be `xy`. A thread takes a few rows of one
// column.
extern "C" __global__ void apply_formula(const Dot* xy, const Real* xx, int n_rows, const Real* yy,
                                         int n_columns, Formula formula, Score* out) {
    const long long first = thread_in_grid() / n_columns * ROWS_PER_THREAD,
                    column = thread_in_grid() % n_columns;
    Real dots[ROWS_PER_THREAD];
#pragma unroll
    for (int at = 0; at < ROWS_PER_THREAD; ++at)
        dots[at] = first + at < n_rows ? xy[(first + at) * n_columns + column] : 0;
#pragma unroll
    for (int at = 0; at < ROWS_PER_THREAD; ++at)
        if (first + at < n_rows)
            out[(first + at) * n_columns + column] = formula.score(dots[at], xx[first + at], yy[column]);
}
