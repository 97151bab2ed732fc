// The product. A block of 4 x 2 warps keeps 128 rows of x, and steps along y by 128 columns. Each warp counts
// the common bits of its 32 x 64 tile. Operands come through the L1 cache, where the block's warps share
// them. The launcher supplies BIT_PRODUCT, which is 1 if the card has tensor cores that multiply bits.
#include "layout.cuh"

constexpr int BLOCK_SIDE = 128, TILE_ROWS = 32, TILE_COLUMNS = BAND_ROWS;
constexpr int WARPS_DOWN = BLOCK_SIDE / TILE_ROWS, WARPS_ACROSS = BLOCK_SIDE / TILE_COLUMNS;
constexpr int BLOCK_THREADS = WARPS_DOWN * WARPS_ACROSS * WARP;
// Turing's shared memory has room for one block, which may then take more registers.
constexpr int RESIDENT_BLOCKS = __CUDA_ARCH__ == 750 ? 1 : 2;
constexpr int ROW_GROUPS = TILE_ROWS / GROUPS, COLUMN_GROUPS = TILE_COLUMNS / GROUPS;
constexpr int LEVEL_SIZE = BAND_ROWS / PANEL_ROWS * WARP;

// A warp's place in its block, which starts at `block_row`.
struct Share {
    int block_row, row, side;

    __device__ explicit Share(int block_row) : block_row(block_row) {
        const int warp = threadIdx.x / WARP;
        // Neighbouring warps run on different schedulers, so a few rows still keep two of them busy.
        row = block_row + warp / WARPS_ACROSS * TILE_ROWS;
        side = warp % WARPS_ACROSS;
    }

    __device__ int column(int step) const { return step * BLOCK_SIDE + side * TILE_COLUMNS; }
};

__device__ inline const uint4* panels_at(const Panels& panels, unsigned row) {
    return reinterpret_cast<const uint4*>(panels.bits) + row % BAND_ROWS / PANEL_ROWS * WARP +
           (long long)((row - panels.first) / BAND_ROWS) * panels.depth * LEVEL_SIZE;
}

// Prefetches a tile's columns. The four warps that will read them take a quarter each.
__device__ inline void prefetch_columns(const Panels& y, int column, int warp_row, Cache cache) {
    constexpr int LINE = 128 / sizeof(uint4);
    const uint4* start = panels_at(y, column);
#pragma unroll 1
    for (int at = (warp_row % BLOCK_SIDE + lane()) * LINE; at < y.depth * LEVEL_SIZE; at += BLOCK_SIDE * LINE)
        prefetch(start + at, cache);
}

// Lane 4g + t holds in counts[i][j][e] the pair of row 8i + g and column 8j + 2t + e.
struct Tile {
    int counts[ROW_GROUPS][COLUMN_GROUPS][2];

#if BIT_PRODUCT
    __device__ Tile(const Panels& x, int row, const Panels& y, int column) : counts() {
        multiply(panels_at(x, row), panels_at(y, column), y.depth);
#ifdef COUNTS_DIFFERENCES
        differences_to_common(x.set_bits + row, y.set_bits + column);
#endif
    }

    __device__ void differences_to_common(const int* x_bits, const int* y_bits) {
        x_bits += lane() / LANES_PER_ROW, y_bits += lane() % LANES_PER_ROW * 2;
#pragma unroll
        for (int j = 0; j < COLUMN_GROUPS; ++j) {
            const int2 yy = __ldg(reinterpret_cast<const int2*>(y_bits + GROUPS * j));
#pragma unroll
            for (int i = 0; i < ROW_GROUPS; ++i) {
                const int xx = __ldg(x_bits + GROUPS * i);
                counts[i][j][0] = (xx + yy.x - counts[i][j][0]) >> 1;
                counts[i][j][1] = (xx + yy.y - counts[i][j][1]) >> 1;
            }
        }
    }

    __device__ void multiply(const uint4* x, const uint4* y, int depth) {
        x += lane(), y += lane();
#if SKETCHED  // its kernel has too few registers left for two levels at a time
#pragma unroll 1
#else
#pragma unroll 2
#endif
        for (int level = 0; level < depth; ++level, x += LEVEL_SIZE, y += LEVEL_SIZE) {
#pragma unroll
            for (int j = 0; j < COLUMN_GROUPS; j += 2) {
                const uint4 b = __ldg(y + j / 2 * WARP);
#pragma unroll
                for (int i = 0; i < ROW_GROUPS; i += 2) {
                    const uint4 a = __ldg(x + i / 2 * WARP);
                    multiply_bits(counts[i][j], counts[i + 1][j], a, b.x, b.y);
                    multiply_bits(counts[i][j + 1], counts[i + 1][j + 1], a, b.z, b.w);
                }
            }
        }
    }
#else
    __device__ Tile(const Panels& x, int row, const Panels& y, int column) : counts() {
        multiply(panels_at(x, row), panels_at(y, column), y.depth);
    }

    __device__ void multiply(const uint4* x, const uint4* y, int depth) {
        x += lane() / LANES_PER_ROW * LANES_PER_ROW, y += lane() % LANES_PER_ROW * 2 * LANES_PER_ROW;
#pragma unroll 1
        for (int word = 0; word < depth * LANES_PER_ROW; ++word) {
            const int offset = word / LANES_PER_ROW * LEVEL_SIZE + word % LANES_PER_ROW;
#pragma unroll
            for (int at = 0; at < COLUMN_GROUPS; ++at) {
                const int j = at / 2 * 2, e = at % 2;
                const uint4 b = __ldg(y + offset + j / 2 * WARP + e * LANES_PER_ROW);
#pragma unroll
                for (int i = 0; i < ROW_GROUPS; i += 2) {
                    const uint4 a = __ldg(x + offset + i / 2 * WARP);
                    counts[i][j][e] += __popc(a.x & b.x) + __popc(a.z & b.y);
                    counts[i + 1][j][e] += __popc(a.y & b.x) + __popc(a.w & b.y);
                    counts[i][j + 1][e] += __popc(a.x & b.z) + __popc(a.z & b.w);
                    counts[i + 1][j + 1][e] += __popc(a.y & b.z) + __popc(a.w & b.w);
                }
            }
        }
    }
#endif
};

// A tile transposed in shared memory, so that a loop can take one row at a time, a column to a lane.
// A word holds the 16-bit counts of columns c and c + 32.
class Staged {
    static constexpr int PITCH = WARP + 8;  // spreads the rows over the banks
    unsigned (*words)[PITCH];

public:
    __device__ explicit Staged(const Tile& tile) {
        __shared__ __align__(8) unsigned stages[BLOCK_THREADS / WARP][TILE_ROWS][PITCH];
        words = stages[threadIdx.x / WARP];
        const int g = lane() / LANES_PER_ROW, t = lane() % LANES_PER_ROW;
        __syncwarp();  // the last tile has been read
#pragma unroll
        for (int i = 0; i < ROW_GROUPS; ++i) {
#pragma unroll
            for (int j = 0; j < COLUMN_GROUPS / 2; ++j) {
                const int *left = tile.counts[i][j], *right = tile.counts[i][j + COLUMN_GROUPS / 2];
                *reinterpret_cast<uint2*>(&words[GROUPS * i + g][GROUPS * j + 2 * t]) = {
                    left[0] + 0x10000u * right[0], left[1] + 0x10000u * right[1]};
            }
        }
        __syncwarp();
    }

    // The count at this row and column 32 * half + lane.
    __device__ int count(int row, int half) const { return words[row][lane()] >> 16 * half & 0xffff; }
};
