// The filter that both searches share. Both sides are sorted by bit count, so one least count for each row
// and tile decides which pairs are worth a division, and often that the whole tile is not worth a product.
#include "formula.cuh"
#include "tile.cuh"

constexpr int UNREACHABLE = 1 << 30;

struct Side {
    const unsigned long long* panels;
    const int* counts;  // ascending
    int start, end;     // the first row in `panels`, and the row to stop at
};

// A warp's 32 queries, one to a lane.
class Queries {
    const Formula formula;
    const Side x, y;
    const int depth, first;
    int xx, least_count, valid_for_fewest, valid_for_most;

    // A score that no row of `fewest` to `most` bits beats with `count` in common, or NaN.
    __device__ Real ceiling(Real count, Real xx, Real fewest, Real most) const {
        [[maybe_unused]] const Real n = formula.n, alpha = formula.alpha, beta = formula.beta;
        return CEILING;
    }

    // The least count with which such a row might score `floor`.
    __device__ int least_count_for(double floor, int fewest, int most) const {
        int low = 0, high = min(xx, most) + 1;
        while (low < high) {
            const int middle = (low + high) / 2;
            if (!(ceiling(middle, xx, fewest, most) < floor)) high = middle;
            else low = middle + 1;
        }
        return low;
    }

    // A bit for each row that has a count of at least its least one.
    __device__ unsigned passing_rows(const Tile& tile) const {
        unsigned rows = 0;
#pragma unroll
        for (int i = 0; i < ROW_GROUPS; ++i) {
            int most = 0;
#pragma unroll
            for (int j = 0; j < COLUMN_GROUPS; ++j)
                most = max(most, max(tile.counts[i][j][0], tile.counts[i][j][1]));
            const int row = GROUPS * i + lane() / LANES_PER_ROW;
            rows |= (unsigned)(most >= from_lane(least_count, row)) << row;
        }
        return warp_or(rows);
    }

public:
    __device__ Queries(Formula formula, Side x, Side y, int depth, int first)
        : formula(formula),
          x(x),
          y(y),
          depth(depth),
          first(first),
          least_count(UNREACHABLE),
          valid_for_fewest(-1) {
        xx = exists() ? x.counts[first + lane()] : 0;
    }

    __device__ bool exists() const { return first + lane() < x.end; }

    __device__ void floor_changed() { valid_for_fewest = -1; }

    // Scores the pairs of one tile that may reach `floor`, which is this lane's. All lanes then call
    // visit(row, column, score) together, with a row of the warp's 32; a lane with no such pair has a column
    // of -1.
    template <typename Visit>
    __device__ void scan(int column, int next_column, double floor, Visit visit) {
        if (column >= y.end) return;
        const int fewest = __ldg(y.counts + column),
                  most = __ldg(y.counts + min(column + TILE_COLUMNS, y.end) - 1);
        if ((fewest != valid_for_fewest || most != valid_for_most) && exists())
            least_count = least_count_for(floor, valid_for_fewest = fewest, valid_for_most = most);
        if (!lanes_where(least_count <= min(xx, most))) return;

        const bool more = next_column >= 0 && next_column < y.end;
        if (more) prefetch_columns(panels_at(y.panels, next_column, depth), depth, first, L2);
        const Tile tile(panels_at(x.panels, first - x.start, depth), panels_at(y.panels, column, depth),
                        depth);
        if (more) prefetch_columns(panels_at(y.panels, next_column, depth), depth, first, L1);
        unsigned rows = passing_rows(tile);
        if (!rows) return;

        const Staged staged(tile);
        for (; rows; rows &= rows - 1) {
            const int row = __ffs(rows) - 1, row_xx = from_lane(xx, row), least = from_lane(least_count, row);
#pragma unroll 1
            for (int half = 0; half < 2; ++half) {
                const int at = column + half * WARP + lane(), xy = staged.count(row, half);
                const bool passes = xy >= least && at < y.end;
                if (!lanes_where(passes)) continue;
                visit(row, passes ? at : -1, passes ? formula(xy, row_xx, __ldg(y.counts + at)) : 0.0);
            }
        }
    }
};
