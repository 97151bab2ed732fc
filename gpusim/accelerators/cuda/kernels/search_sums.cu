#include "formula.cuh"
#include "search_row.cuh"

struct Query {
    const Formula formula;
    const Dot* xy;  // indexed by column
    const double xx, *yy;

    __device__ double score(int column, bool = true) const {
        return formula.score<double>(xy[column], xx, yy[column]);
    }

    __device__ double estimate(int column) const { return score(column); }

    __device__ double lowest(int column) const { return score(column); }

    __device__ double highest(int column) const { return score(column); }
};

// Searches a tile whose xy are exact.
extern "C" __global__ void search_sums(const Dot* tile, const double* xx, const double* yy, Region region,
                                       int splits, Formula formula, Keeper keeper) {
    const int row = row_of_warp(region);
    const Dot* xy = tile + (long long)(row - region.first_row) * region.width() - region.first_column;
    search_row(Query{formula, xy, xx[row], yy}, region, splits, keeper);
}
