// The launcher supplies X and Y, and facts about the metric: BOUNDED, SCALE_FREE and UNSCALED.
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

    // Bounds on xy, with the xx and yy that go with them. A distance is that of the rows' offsets from the centre.
    struct Range {
        double low, high, xx, yy;
    };

    __device__ Range range(int column) const {
        const double other = columns.radii[column], radii = radius * other;
        if (DISTANCE) {
            const double error = radii * rounding.margin + rounding.slack * (radius * radius + other * other) + 1e-290;
            return {radii * dots[column] - error, radii * dots[column] + error, radius * radius, other * other};
        }
        const double yy = columns.norms[column];
        const double cosine = share_of_cosine(xx, radius) + share_of_cosine(yy, other) + radii * dots[column];
        const double error = radii * rounding.margin + rounding.slack, lengths = sqrt(xx * yy);
        return {(cosine - error) * lengths, (cosine + error) * lengths, xx, yy};
    }

    __device__ double lowest(int column) const {
        const Range xy = range(column);
        return formula.lowest(xy.low, xy.high, xy.xx, xy.yy);
    }

    __device__ double highest(int column) const {
        const Range xy = range(column);
        return formula.highest(xy.low, xy.high, xy.xx, xy.yy);
    }

    // Most cards are 32 or 64 times slower in float64.
    __device__ auto estimate(int column) const {
        if constexpr (!BOUNDED && !UNSCALED) return highest(column);
        else {
            const float4 other = __ldg(columns.rough + column);
            const float product = dots[column] + (float)rounding.margin;
            if (DISTANCE) {
                const float squares = (rough.z * rough.z + other.z * other.z) * (1 - ROUGH_SLACK);
                const float least = squares - 2 * rough.z * other.z * product;
                return least < 0 ? 0 : -sqrtf(least);
            }
            const float cosine = rough.y + other.y + rough.x * other.x * product;
            if (UNSCALED) return (cosine + ROUGH_SLACK) * rough.z * other.z;
            if (SCALE_FREE) return cosine + ROUGH_SLACK;
            const float xy = cosine * rough.z * other.z;
            return formula.highest(xy, xy, rough.z * rough.z, other.z * other.z) + ROUGH_SLACK;
        }
    }

    __device__ double score(int column, bool wanted) const {
        const double yy = columns.norms[column];
        double own_sum = 0;
        for (unsigned lanes = lanes_where(wanted && (DISTANCE || (xx && yy))); lanes; lanes &= lanes - 1) {
            const int owner = __ffs(lanes) - 1, other = from_lane(column, owner);
            prefetch_row(x, row, 0, width), prefetch_row(y, other, 0, width);
            const double sum = row_sum(width, [&](int at) {
                const double a = x(row, at), b = y(other, at);
                return DISTANCE ? (a - b) * (a - b) : a * b;
            });
            if (lane() == owner) own_sum = sum;
        }
        return DISTANCE ? formula.score(0.0, own_sum, 0.0) : formula.score(own_sum, xx, yy);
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
