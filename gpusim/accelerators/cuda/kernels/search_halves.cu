// The launcher supplies X and Y, and two facts about the metric: BOUNDED and SCALE_FREE.
#include "formula.cuh"
#include "halves.cuh"
#include "search_row.cuh"

// Covers every float32 rounding of a named score: about 40 of 2**-24 in the cosine, which the formulas at
// most double, and 16 of their own.
constexpr float ROUGH_SLACK = 1.0f / (1 << 17);

struct Rounding {
    double margin;  // how far the float16 product of two directions may be from the true one
    double slack;   // how far float64's own roundings may move a cosine
};

struct Query {
    const Formula formula;
    const Rounding rounding;
    const Rows<X> x;
    const Rows<Y> y;
    const Measures columns;
    const float* dots;  // indexed by column
    const int row, width;
    const double xx, radius;
    const float4 rough;

    // Bounds on xy.
    __device__ double2 range(int column) const {
        const double yy = columns.norms[column], radii = radius * columns.radii[column];
        const double cosine = share_of_cosine(xx, radius) + share_of_cosine(yy, columns.radii[column]) +
                              radii * dots[column];
        const double error = radii * rounding.margin + rounding.slack, lengths = sqrt(xx * yy);
        return {(cosine - error) * lengths, (cosine + error) * lengths};
    }

    __device__ double lowest(int column) const {
        const double2 xy = range(column);
        return formula.lowest(xy.x, xy.y, xx, columns.norms[column]);
    }

    __device__ double highest(int column) const {
        const double2 xy = range(column);
        return formula.highest(xy.x, xy.y, xx, columns.norms[column]);
    }

    // Most cards are 32 or 64 times slower in float64.
    __device__ auto estimate(int column) const {
        if constexpr (!BOUNDED) return highest(column);
        else {
            const float4 other = __ldg(columns.rough + column);
            const float cosine = rough.y + other.y + rough.x * other.x * (dots[column] + (float)rounding.margin);
            if (SCALE_FREE) return cosine + ROUGH_SLACK;
            const float xy = cosine * rough.z * other.z;
            return formula.highest(xy, xy, rough.z * rough.z, other.z * other.z) + ROUGH_SLACK;
        }
    }

    __device__ double score(int column, bool wanted) const {
        const double yy = columns.norms[column];
        double xy = 0;
        for (unsigned lanes = lanes_where(wanted && xx && yy); lanes; lanes &= lanes - 1) {
            const int owner = __ffs(lanes) - 1, other = from_lane(column, owner);
            prefetch_row(x, row, 0, width), prefetch_row(y, other, 0, width);
            const double sum = row_sum(width, [&](int at) { return x(row, at) * y(other, at); });
            if (lane() == owner) xy = sum;
        }
        return formula.score(xy, xx, yy);
    }
};

// Searches a tile of the float16 product, and scores what may be a hit from the rows themselves.
extern "C" __global__ void search_halves(const float* tile, int pitch, Rows<X> x, Measures x_measures, Rows<Y> y,
                                         Measures y_measures, int width, Rounding rounding, Region region,
                                         int splits, Formula formula, Keeper keeper) {
    const int row = row_of_warp(region);
    const float* dots = tile + (long long)(row - region.first_row) * pitch - region.first_column;
    const Query query = {formula, rounding, x, y, y_measures, dots, row, width,
                         x_measures.norms[row], x_measures.radii[row], x_measures.rough[row]};
    search_row(query, region, splits, keeper);
}
