// The order of hits, and the lists in which a search keeps them.
#include "primitives.cuh"

struct Hit {
    double score;
    int id;

    __device__ bool beats(Hit other) const {
        return score > other.score || (score == other.score && id < other.id);
    }
};

__device__ inline Hit worst_hit() { return {-infinity(), -1}; }
__device__ inline Hit best_hit() { return {infinity(), -1}; }

// Unordered hits with distinct ids, in global memory. A whole warp works on one list.
struct HitList {
    double* scores;
    int* ids;

    __device__ Hit operator[](long long at) const { return {scores[at], ids[at]}; }

    __device__ HitList from(long long at) const { return {scores + at, ids + at}; }

    __device__ void set(int at, Hit hit) const { scores[at] = hit.score, ids[at] = hit.id; }

    // Each lane adds its hit if `wanted`. Returns the new size.
    __device__ int append(int size, Hit hit, bool wanted) const {
        const unsigned lanes = lanes_where(wanted);
        if (wanted) set(size + place_among(lanes), hit);
        return size + __popc(lanes);
    }

    // Quickselect, moving nothing: each pivot is the hit, among those still in question, whose id has the
    // least hash.
    __device__ Hit kth_best(int size, int k) const {
        Hit above = best_hit(), below = worst_hit();
        while (true) {
            unsigned long long choice = ~0ull;
            for (int at = lane(); at < size; at += WARP) {
                const Hit hit = (*this)[at];
                const unsigned long long key = (unsigned long long)(hit.id * 0x9e3779b1u) << 32 | at;
                if (above.beats(hit) && hit.beats(below) && key < choice) choice = key;
            }
            const Hit pivot = (*this)[(unsigned)warp_min(choice)];
            int rank = 1;
            for (int at = lane(); at - lane() < size; at += WARP)
                rank += __popc(lanes_where(at < size && (*this)[at].beats(pivot)));
            if (rank == k) return pivot;
            if (rank < k) above = pivot;
            else below = pivot;
        }
    }

    // Moves the best k of at least k hits to the front, and returns the worst of them.
    __device__ Hit keep_best(int size, int k) const {
        __syncwarp();  // the appends are visible
        const Hit last = kth_best(size, k);
        for (int at = lane(), kept = 0; at - lane() < size; at += WARP) {
            const Hit hit = at < size ? (*this)[at] : worst_hit();
            __syncwarp();  // all have read before any overwrites
            kept = append(kept, hit, !last.beats(hit));
        }
        __syncwarp();
        return last;
    }
};
