"""A long threshold search of bits on a card, which multiplies the unions of groups of rows; see `grouping`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...fingerprints import Fingerprints, bits
from ...rows import Rows
from ...runtime.cards import current_card
from ...tiles.job import Job, length
from .. import grouping
from .bits import BLOCK_THREADS, WARPS_ACROSS, BitSearch, Panels, arrange, row_bytes
from .launch import CudaKernel, region_struct
from .search import Keeper, KeeperName, n_blocks
from .sides import Pieces

GROUP_ROWS = 8
# By the cards' rates, reading a group's rows takes as long as multiplying 50 groups' rows. If a larger share of a
# sample of groups passes, the search multiplies the rows themselves.
MAX_PASSING_SHARE, SAMPLE_QUERIES, SAMPLE_GROUPS = 0.005, 32, 1024

Sample = tuple[np.ndarray, np.ndarray]  # on the host: the words of some rows or unions, and a row's set bits for each


@dataclass(frozen=True)
class GroupedPanels(Panels):
    """Rows in which each eight in turn are a group."""

    words: Array  # as they came
    unions: Panels  # with the totals of their groups' rows
    row_sample: Sample
    union_sample: Sample


def _alike_together(rows: Fingerprints) -> Array:
    """The rows' order by their number of set bits, and then by the Gray code of their key bits."""
    keys, parity = rows.counts.astype(np.uint64), np.uint64(0)
    for bit in grouping.key_bits(rows.words):
        parity = parity ^ rows.words[:, int(bit) // bits.WORD_BITS] >> bit % np.uint64(bits.WORD_BITS)
        keys = keys << np.uint64(1) | parity & np.uint64(1)
    return keys.argsort()


def _sample(words: Array, counts: Array, size: int) -> Sample:
    step = -(-len(words) // size)
    return backend.to_host(words[::step]), backend.to_host(counts[::step]).astype(np.float64)


def _lay_out(rows: Fingerprints, start: int) -> GroupedPanels:
    xp, order = backend.namespace(rows.words), _alike_together(rows)
    # The last row fills up its group.
    members = order[xp.minimum(xp.arange(-(-len(rows) // GROUP_ROWS) * GROUP_ROWS), len(rows) - 1)]
    unions, totals = rows.words[members[::GROUP_ROWS]], rows.counts[members]
    for member in range(1, GROUP_ROWS):
        unions |= rows.words[members[member::GROUP_ROWS]]
    n_set = bits.count(unions)
    return GroupedPanels(
        **vars(arrange(rows.words, rows.counts, rows.counts, start, order)),
        words=rows.words,
        unions=replace(arrange(unions, n_set, n_set, start, None), totals=totals),
        row_sample=_sample(rows.words, rows.counts, SAMPLE_QUERIES),
        union_sample=_sample(unions, totals[::GROUP_ROWS], SAMPLE_GROUPS),
    )


class GroupSearch(BitSearch):
    """It serves only a threshold search: a top k starts with floors that every group passes."""

    def __init__(self, job: Job, always_groups: bool = False) -> None:
        super().__init__(job)
        self.always_groups = always_groups
        self.passing_shares: dict[tuple[int, int], float] = {}

    @staticmethod
    def takes(job: Job) -> bool:
        return len(job.y) >= grouping.MIN_ROWS and len(job.x) >= grouping.REPAYING_QUERIES

    def for_job(self, job: Job) -> "GroupSearch":
        return GroupSearch(job, always_groups=True)

    def kernel(self, keeper: KeeperName) -> CudaKernel:
        macros = {"BIT_PRODUCT": current_card(self.xp).has_bit_product, "SKETCHED": False, "GROUP_ROWS": GROUP_ROWS}
        return CudaKernel.of("search_groups", self.job.metric, Keeper=keeper, **macros)

    def side(self, rows: Rows) -> Pieces[Any]:
        return Pieces(rows, self.xp, _lay_out, row_bytes(self.n_bits) * 5 // 4 + 64, "groups")

    def _passing_share(self, x: GroupedPanels, y: GroupedPanels, threshold: float) -> float:
        if (x.start, y.start) not in self.passing_shares:
            (queries, xx), (unions, yy) = x.row_sample, y.union_sample
            common = np.stack([np.bitwise_count(query & unions).sum(axis=1) for query in queries])
            scores = self.job.metric(np.minimum(common, yy), xx[:, None], yy, self.n_bits)
            self.passing_shares[x.start, y.start] = float(np.mean(scores >= threshold))
        return self.passing_shares[x.start, y.start]

    def scan(self, x: Any, y: Any, rows: slice, columns: slice, pairs: int, keeper: Keeper) -> None:
        if not self.always_groups and self._passing_share(x, y, keeper.struct["threshold"]) > MAX_PASSING_SHARE:
            return BitSearch(self.job).scan(x, y, rows, columns, pairs, keeper)
        splits = min(keeper.n_lists // WARPS_ACROSS, n_blocks(-(-length(columns) // GROUP_ROWS)))
        return self.kernel(keeper.name).launch(
            self.xp,
            n_blocks(length(rows)) * splits,
            BLOCK_THREADS,
            x=x.as_x(rows),
            unions=y.unions.as_y(),
            x_words=x.words,
            y_words=y.words,
            n_words=x.words.shape[1],
            y_ids=y.ids,
            region=region_struct(rows, columns, pairs),
            splits=splits,
            formula=self.formula,
            keeper=keeper.struct,
        )
