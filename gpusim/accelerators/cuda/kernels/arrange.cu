#include "layout.cuh"

// Copies the rows of `words`, in the given order or with none as they are, into panels as for y. A thread
// writes one word, and the first threads also the arrays that go with the rows.
extern "C" __global__ void arrange(const unsigned long long* words, const int* set_bits, const int* totals,
                                   int n_rows, int n_words, const long long* order, int depth,
                                   unsigned long long* panels, int* facts, int n_padded) {
    const long long at = thread_in_grid(), level = at / (BAND_ROWS * LANES_PER_ROW);
    if (at >= (long long)n_padded * depth * LANES_PER_ROW) return;
    const auto source = [&](long long row) { return order ? order[row] : row; };
    const int lower = at % 2, reader = at / 2 % WARP, panel = at / (2 * WARP) % (BAND_ROWS / PANEL_ROWS);
    const long long row =
        level / depth * BAND_ROWS + panel * PANEL_ROWS + lower * GROUPS + reader / LANES_PER_ROW;
    const int word = level % depth * LANES_PER_ROW + reader % LANES_PER_ROW;
    panels[at] = row < n_rows && word < n_words ? words[source(row) * n_words + word] : 0;
    if (at >= n_padded) return;
    facts[at] = at < n_rows ? set_bits[source(at)] : 0;
    facts[n_padded + at] = at < n_rows ? totals[source(at)] : 0;
    facts[2ll * n_padded + at] = at < n_rows ? source(at) : 0;
}
