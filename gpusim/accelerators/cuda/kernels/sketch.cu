#include "counts.cuh"

constexpr unsigned MAX_LEVELS = 256;

// Hashes each level of each count to one bit of the zeroed `words`, where a count c has the levels 1 to c.
// A warp takes a row, of 2**log_bits bits.
extern "C" __global__ void sketch(CountRows rows, int n_rows, int log_bits, unsigned* words) {
    const long long row = warp_in_grid();
    if (row >= n_rows) return;
    for (long long at = rows.indptr[row] + lane(); at < rows.indptr[row + 1]; at += WARP) {
        unsigned long long state = rows.keys[at];
        for (unsigned level = min(rows.values[at], MAX_LEVELS); level; --level) {
            state = (state ^ state >> 29) * 0x9e3779b97f4a7c15ull + 0xd6e8feb86659fd93ull;
            const long long bit = (row << log_bits) + ((state ^ state >> 32) * 0xc2b2ae3d27d4eb4full >> (64 - log_bits));
            atomicOr(words + bit / 32, 1u << bit % 32);
        }
    }
}
