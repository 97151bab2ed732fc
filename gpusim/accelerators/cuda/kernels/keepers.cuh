// Where every search puts its hits. The launcher names one of the two as Keeper. A warp calls their
// functions together:
//
//   allowed.has(id)                whether a row of y may be a hit; a lane may ask this alone
//   floor(row)                     the score that a hit of this row must reach
//   promise(row, hit, wanted)      these pairs of one row will score at least so much
//   offer(list, row, hit, wanted)  each lane's scored pair, of any row. False asks the launch to stop.
#include "ranking.cuh"

struct Allowed {
    const unsigned char* flags;  // null if every row is

    __device__ bool has(int id) const { return !flags || flags[id]; }
};

// The hits of a threshold search, in any order. If they do not fit, `size` ends above `capacity`.
struct Batch {
    Allowed allowed;
    int *rows, *columns;
    double* scores;
    unsigned long long* size;
    const int* row_ids;  // if the rows were sorted
    double threshold;
    int capacity;

    __device__ double floor(int) const { return threshold; }

    __device__ void promise(int, Hit, bool) const {}

    __device__ bool offer(int, int row, Hit hit, bool wanted) const {
        wanted &= hit.score >= threshold;
        const unsigned lanes = lanes_where(wanted);
        if (!lanes) return true;
        const auto first = from_lane(lane() ? 0 : atomicAdd(size, (unsigned long long)__popc(lanes)), 0);
        if (first + __popc(lanes) > capacity) return false;
        const int at = first + place_among(lanes);
        if (wanted) rows[at] = row_ids ? row_ids[row] : row, columns[at] = hit.id, scores[at] = hit.score;
        return true;
    }
};

// Scores as integers in the same order, for atomicMax. Zeroed memory reads as minus infinity.
constexpr unsigned long long SIGN = 1ull << 63;

__device__ inline unsigned long long key_of(double score) {
    const long long bits = __double_as_longlong(score);
    return bits ^ (bits >> 63 | SIGN);
}

__device__ inline double score_of(long long key) {
    return key ? __longlong_as_double(key ^ (~key >> 63 | SIGN)) : -infinity();
}

// The hits that may be among a row's best k. Several warps search one row, each with a list of its own, and
// all share one floor. For that floor the row's columns are dealt into k slots, each of which holds its best
// score: k pairs reach the least of those.
struct BestHits {
    Allowed allowed;
    HitList lists;                       // [row][n_lists][capacity]
    int* sizes;                          // [row][n_lists]
    unsigned long long *floors, *slots;  // [row] and [row][k]; a large k has no slots
    int first_row, k, n_lists, capacity;

    __device__ double floor(int row) const { return score_of(latest(floors + (row - first_row))); }

    __device__ void promise(int row, Hit hit, bool wanted) const {
        if (!slots) return;
        unsigned long long *own = slots + (long long)(row - first_row) * k, least = ~0ull;
        const int slot = (k <= WARP ? hit.id % WARP : hit.id) % k;  // 32 columns in a row fill every slot
        if (!lanes_where(wanted && atomicMax(own + slot, key_of(hit.score)) < key_of(hit.score))) return;
        __syncwarp();
        for (int at = lane(); at < k; at += WARP) least = min(least, latest(own + at));
        raise_floor(row, warp_min(least));
    }

    __device__ bool offer(int list, int row, Hit hit, bool wanted) const {
        wanted = wanted && hit.score >= floor(row);
        for (unsigned waiting = lanes_where(wanted); waiting;) {
            const int chosen = from_lane(row, __ffs(waiting) - 1);
            const bool in_chosen = wanted && row == chosen;
            waiting &= ~lanes_where(in_chosen);
            promise(chosen, hit, in_chosen);
            const long long at = (long long)(chosen - first_row) * n_lists + list;
            const int size = add(chosen, lists.from(at * capacity), sizes[at], hit, in_chosen);
            if (!lane()) sizes[at] = size;
            __syncwarp();
        }
        return true;
    }

    // Appends to a list, and returns its size. At 2k hits the best k stay, so a hit costs the same for any k.
    __device__ int add(int row, HitList list, int size, Hit hit, bool wanted) const {
        size = list.append(size, hit, wanted);
        if (size < 2 * k) return size;
        raise_floor(row, key_of(list.keep_best(size, k).score));
        return k;
    }

    __device__ void raise_floor(int row, unsigned long long key) const {
        if (!lane()) atomicMax(floors + (row - first_row), key);
        __syncwarp();
    }
};
