// Finds the pairs of a tile of bits that may be hits. Both sides are sorted by their totals, so one least
// count for each row and tile decides which pairs are worth a score, and often that the whole tile is not
// worth a product.
//
// A sketch of counts may have lost some of a row's total, where two levels hash to one bit. Two rows then have
// at most the sketches' common bits plus that loss in common.
#include "formula.cuh"
#include "keepers.cuh"
#include "region.cuh"
#include "tile.cuh"

// If a column of y is the union of so many rows, y's totals are those of the rows.
#ifndef GROUP_ROWS
#define GROUP_ROWS 1
#endif

constexpr int UNREACHABLE = 1 << 30;

struct Candidate {
    int column;
    unsigned short row, common;  // the row is one of the warp's 32
};

// A warp's 32 queries, one to a lane. Candidates wait in a queue, so that all lanes score one at a time.
class Queries {
    const Formula& formula;
    const Panels &x, &y;
    const Region& region;
    const int first;
    int least_count = UNREACHABLE, n_waiting = 0;

    // What `least_count` was found for. It is in shared memory since the product needs the registers.
    struct Basis {
        double floor;
        int fewest, most;
    };

    __device__ static Basis& basis() {
        __shared__ Basis bases[BLOCK_THREADS];
        return bases[threadIdx.x];
    }

    __device__ static Candidate* queue() {
        __shared__ Candidate queues[BLOCK_THREADS / WARP][2 * WARP];
        return queues[threadIdx.x / WARP];
    }

    // The least count with which a row of `fewest` to `most` bits might reach the floor.
    __device__ int least_count_for(double floor, int fewest, int most) const {
        const int xx = x.totals[first + lane()], lost = SKETCHED ? xx - x.set_bits[first + lane()] : 0;
        int low = 0, high = min(xx, most) + 1;
        while (low < high) {
            const int middle = (low + high) / 2;
            if (!(formula.ceiling<double>(middle, xx, fewest, most) < floor)) high = middle;
            else low = middle + 1;
        }
        return low > min(xx, most) ? UNREACHABLE : low - lost;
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
    __device__ Queries(const Formula& formula, const Panels& x, const Panels& y, const Region& region, int first)
        : formula(formula), x(x), y(y), region(region), first(first) {
        basis() = {0, -1, -1};
    }

    // Calls score(candidate, exists) in all lanes, for up to 32 of those that wait.
    template <typename Score>
    __device__ void flush(Score score) {
        const bool has_one = lane() < n_waiting;
        n_waiting = max(0, n_waiting - WARP);
        __syncwarp();
        const Candidate candidate = has_one ? queue()[n_waiting + lane()] : Candidate{};
        __syncwarp();
        score(candidate, has_one);
    }

    // Queues the candidates of one tile. The next tile, if its column is not negative, is fetched meanwhile.
    template <typename Score>
    __device__ void scan(int column, int next_column, const Keeper& keeper, Score score) {
        if (column >= region.end_column) return;
        const int fewest = __ldg(y.totals + column * GROUP_ROWS),
                  most = __ldg(y.totals + min(column + TILE_COLUMNS, region.end_column) * GROUP_ROWS - 1);
        if (first + lane() < region.end_row) {
            const double floor = keeper.floor(first + lane());
            if (floor != basis().floor || fewest != basis().fewest || most != basis().most)
                basis() = {floor, fewest, most}, least_count = least_count_for(floor, fewest, most);
        }
        if (!lanes_where(least_count != UNREACHABLE)) return;

        if (next_column >= 0) prefetch_columns(y, next_column, first, L2);
        const Tile tile(x, first, y, column);
        if (next_column >= 0) prefetch_columns(y, next_column, first, L1);
        unsigned rows = passing_rows(tile);
        if (!rows) return;

        const Staged staged(tile);
        for (; rows; rows &= rows - 1) {
            const int row = __ffs(rows) - 1, least = from_lane(least_count, row);
#pragma unroll 1
            for (int half = 0; half < 2; ++half) {
                const int at = column + half * WARP + lane(), common = staged.count(row, half);
                const bool passes = common >= least && region.has(first + row, at) &&
                                    (GROUP_ROWS > 1 || keeper.allowed.has(y.ids[at]));
                const unsigned lanes = lanes_where(passes);
                if (passes)
                    queue()[n_waiting + place_among(lanes)] = {at, (unsigned short)row, (unsigned short)common};
                if ((n_waiting += __popc(lanes)) >= WARP) flush(score);
            }
        }
    }
};
