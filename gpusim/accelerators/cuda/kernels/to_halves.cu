#include "halves.cuh"

constexpr double HALF_SCALE = 1 << 14;

// Rounds each row's direction from the centre to float16, padded with zeros to `pitch`, and fills in the
// measures other than the norms. A warp takes a row.
extern "C" __global__ void to_halves(Rows<X> rows, int n_rows, int width, const double* centre,
                                     Measures measures, Half* halves, int pitch) {
    const long long row = warp_in_grid();
    if (row >= n_rows) return;
    prefetch_row(rows, row, 0, width);
    const double norm = measures.norms[row], inverse = inverse_length(norm);
    const auto offset = [&](int at) { return rows(row, at) * inverse - centre[at]; };
    const double radius = sqrt(row_sum(width, [&](int at) { return offset(at) * offset(at); }));
    const double scale = radius > 1e-150 ? HALF_SCALE / radius : 0;
    for (int at = lane(); at < pitch; at += WARP)
        halves[row * pitch + at] = to_half(at < width ? offset(at) * scale : 0);
    if (lane()) return;
    const double size = DISTANCE ? radius * radius : norm;
    const bool fits_float = !size || (size > 1e-30 && size < 1e30);  // if not, NaN passes every filter
    const float length = fits_float ? sqrt(size) : infinity() * 0;
    measures.radii[row] = radius;
    measures.rough[row] = {(float)radius, (float)share_of_cosine(norm, radius), length, 0};
}
