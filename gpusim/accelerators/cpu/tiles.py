"""The `cpu` engine's tiles: from bit planes or, where laying those out would not pay, by popcount."""

from typing import Any

import numpy as np

from ...backend import Array, MaybeNone
from ...fingerprints import Fingerprints
from ...runtime.intrinsics import popcount
from ...runtime.jit import Constant, Kernel, constant
from ...tiles.job import Job, length, packed_span, shifted
from ...tiles.stream import Shape, Tiles, condensed_offset
from ..counts import counted
from . import layout
from .formula import KernelFormula, formula_for, score
from .layout import MIN_TASK_QUERIES, Queries, share_out
from .matches import MAX_TOTAL, most_queries
from .scan import Matrix, Products, scan_blocks
from .simd import LANES, flat_view, value_of
from .teams import team_queries, teams_repay

# This much of the library is packed and transposed at a time.
PANEL_BYTES = 32 << 20
# Queries that use a block in turn: whole teams. More would write to more pages than the cache holds.
MATRIX_HEIGHT = 32
IN_PLACE_ENTRIES, CACHED_ENTRIES = 1 << 22, 1 << 19
# Copying a score across the diagonal costs about as much as adding this many planes.
MIRRORED_PLANES = 250
# With so few rows on one side, laying out the other would cost more than it saves.
FEW_QUERIES, FEW_ROWS = 10, 24
FEW_BITS = 1 << 24  # of all pairs together
THIN_TASK_WORDS = 1 << 20
MAX_COUNT_COLUMNS = 256 * LANES

Side = tuple[np.ndarray, np.ndarray]  # packed words and popcounts


def is_thin(job: Job) -> bool:
    n_x, n_y = len(job.x), len(job.y)
    return n_x <= FEW_QUERIES or n_y <= FEW_ROWS or n_x * n_y * job.x.shape[1] <= FEW_BITS


class _BitTiles(Tiles):
    mirrors = False

    def __init__(self, job: Job, dtype: np.dtype) -> None:
        super().__init__(job, dtype, np)
        n_bits = job.x.shape[1]
        self.formula = formula_for(
            job.metric, n_bits, job.metric.arithmetic(dtype, MAX_TOTAL if job.on_counts else n_bits)
        )


class PlaneTiles(_BitTiles):
    def __init__(self, job: Job, dtype: np.dtype) -> None:
        super().__init__(job, dtype)
        self.longest, mean = layout.list_lengths(packed_span(job.x, slice(0, LANES))[0])
        self.panel_length = LANES * max(1, 8 * PANEL_BYTES // (LANES * max(job.x.shape[1], 256)))
        self.mirrors, self.has_teams = mean > MIRRORED_PLANES, teams_repay(mean, job.x.shape[1])

    def shape(self, in_place: bool = False) -> Shape:
        width = min(len(self.job.y), self.panel_length)
        is_read = not (in_place and self.is_finite)
        most = max(MIN_TASK_QUERIES, (CACHED_ENTRIES if is_read else IN_PLACE_ENTRIES) // width)
        n_blocks = -(-width // LANES)
        height, n_stripes = share_out(len(self.job.x), n_blocks, self.longest, most)
        n_stripes = n_stripes if in_place else max(n_stripes, -(-height * width // CACHED_ENTRIES))
        return height, -(-n_blocks // n_stripes) * LANES

    def load(self, panel: slice) -> None:
        y, first = packed_span(self.job.y, panel)
        self.first, self.planes = panel.start, layout.planes_of(y, np.arange(panel.start - first, panel.stop - first))

    def _queries(self, rows: slice, columns: slice, triangle: bool) -> Queries:
        x, first = packed_span(self.job.x, rows)
        if self.has_teams:
            return team_queries(x, shifted(rows, -first), rows.start - self.first, triangle)
        chosen = np.arange(rows.start - first, rows.stop - first)
        return layout.queries_of(x, chosen, None, rows.start - self.first, triangle)

    def _scan(self, rows: slice, columns: slice, sink: Matrix | Products, triangle: bool = False) -> None:
        blocks = np.arange((columns.start - self.first) // LANES, -(-(columns.stop - self.first) // LANES))
        scan_blocks(self.formula, self.planes, blocks, self._queries(rows, columns, triangle), MATRIX_HEIGHT, sink)

    def _write(self, rows: slice, columns: slice, out: np.ndarray, offsets: np.ndarray, triangle: bool) -> None:
        """Write the pair (row, column) at the row's offset plus the column."""
        first = self.first
        self._scan(rows, columns, Matrix(out, offsets + first, columns.start - first, columns.stop - first), triangle)

    def products(
        self, rows: slice, columns: slice, across: Array | MaybeNone, down: Array | MaybeNone
    ) -> tuple[Any, Any]:
        factors = down if across is None else across
        if factors.shape[0] > 1 or factors.dtype != self.dtype or not self.is_finite:
            return super().products(rows, columns, across, down)
        across, down = (
            np.zeros(length(span), self.dtype) if given is None else given[0]
            for span, given in ((columns, across), (rows, down))
        )
        sink = Products(columns.start - self.first, across, np.zeros_like(down), down, np.zeros_like(across))
        self._scan(rows, columns, sink)
        return sink.totals[:, None], sink.position_totals[:, None]

    def write(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        flat, step = flat_view(out)
        self._write(rows, columns, flat, np.arange(len(out)) * step - columns.start, False)

    def write_condensed(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        if not self.can_write(out):
            return super().write_condensed(rows, columns, out)
        return self._write(
            rows, columns, out, condensed_offset(np.arange(rows.start, rows.stop), len(self.job.x)), True
        )


class CountPlaneTiles(PlaneTiles):
    """Count fingerprints. Laying them out takes longer than a small matrix does, so the library keeps its layout."""

    def __init__(self, job: Job, dtype: np.dtype) -> None:
        _BitTiles.__init__(self, job, dtype)
        x, y = counted(job)
        self.planes, index = y.prepared("planes in order", lambda y: layout.planes_of_counts(y, np.arange(len(y))))
        self.first, self.counted = 0, layout.CountQueries(x, index)
        self.longest = int(layout.counts_of(self.counted.head).mean())
        self.mirrors = self.longest > MIRRORED_PLANES

    def shape(self, in_place: bool = False) -> Shape:
        height, width = super().shape(in_place)
        width = min(width, MAX_COUNT_COLUMNS)
        return most_queries(self.counted.n_matches, width // LANES, height), width

    def load(self, panel: slice) -> None:
        pass

    def _queries(self, rows: slice, columns: slice, triangle: bool) -> Queries:
        return self.counted.of(np.arange(rows.start, rows.stop), None, rows.start, triangle, columns)


@Kernel
def _popcount_pairs(
    formula: KernelFormula, n_words: Constant, x: Side, y: Side, common: np.ndarray, out: np.ndarray, step: int
) -> None:
    (x_words, xx), (y_words, yy) = x, y
    for start in range(0, len(yy), len(common)):  # these rows of y stay in cache
        others, counts, width = y_words[start:], yy[start:], min(len(common), len(yy) - start)
        for row in range(len(xx)):
            words, scores = x_words[row], out[row * step + start :]
            for column in range(width):
                total = 0
                for word in range(value_of(n_words)):
                    total += popcount(words[word] & others[column, word])
                common[column] = total
            for column in range(width):  # a loop of its own, so that the divisions vectorise
                scores[column] = score(formula, common[column], xx[row], counts[column])


class PopcountTiles(_BitTiles):
    def __init__(self, job: Job, dtype: np.dtype) -> None:
        super().__init__(job, dtype)
        for rows in job.x, job.y:
            if isinstance(rows, Fingerprints):
                layout.counts_of(rows)  # cache them before the threads start

    def shape(self, in_place: bool = False) -> Shape:
        n_words = -(-self.job.x.shape[1] // 64)
        size = max(FEW_ROWS, THIN_TASK_WORDS // (n_words * min(len(self.job.x), len(self.job.y))))
        return size, size

    def write(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        x, y = _side(*packed_span(self.job.x, rows), rows), _side(*packed_span(self.job.y, columns), columns)
        _popcount_pairs(self.formula, constant(x[0].shape[1]), x, y, np.empty(64, np.int32), *flat_view(out))


def _side(fingerprints: Fingerprints, first: int, span: slice) -> Side:
    span = shifted(span, -first)
    return fingerprints.words[span], layout.counts_of(fingerprints)[span]
