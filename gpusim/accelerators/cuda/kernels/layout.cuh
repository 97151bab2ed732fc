// Bits are stored in panels of 16 rows by 256 bits. Lane 4g + t loads the t-th 64-bit word of rows g and g +
// 8, so a warp reads a panel as 512 consecutive bytes, straight into the registers that the tensor cores
// take. A count does not depend on the order of the bits, as long as both sides use the same one.
//
// The array is [rows / 64][depth][4 panels][32 lanes] of uint4, which puts a warp's loads at constant
// offsets. Rows are padded with zeros to a whole block.
//
// For y, a uint4 is the upper row's word and then the lower row's. For x, its two middle parts are swapped,
// since the instruction wants those rows' halves interleaved, and swapping registers would cost four moves
// for each use.
#include "primitives.cuh"

constexpr int PANEL_ROWS = 16, BAND_ROWS = 64, LANES_PER_ROW = 4, GROUPS = WARP / LANES_PER_ROW;

// One side of a product. The last three arrays are padded to a whole block too.
struct Panels {
    const unsigned long long* bits;  // of the rows from `first` on
    int first, depth;
    const int *set_bits, *totals;  // a row's xx is its total: its set bits, or for a sketch, its counts' sum
    const int* ids;                // each row's number before sorting
};
