"""Groups of alike rows, which let a search of sparse bits rule out eight rows for the price of one.

The unions (see `grouping`) of a *band* of eight blocks form one block of planes, so scanning that says which groups of
the band may hold a hit. The members of those are tested by their *sketches*: a row's words, folded into 512 bits by
XOR. Two sketches differ in no more bits than their rows do. Only the members that pass this too are read and scored.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...fingerprints import Fingerprints
from ...fingerprints.bits import WORD_BITS
from ...runtime import pricing
from ...runtime.intrinsics import prefetch_l1
from ...runtime.jit import Kernel, helper
from ...runtime.threads import run_tasks, spans
from ..grouping import KEY_BITS, MIN_ROWS, REPAYING_QUERIES, key_bits
from . import layout
from .layout import ROWS_AHEAD, TASK_WORDS, BitOrder, Planes
from .simd import LANES, PLANE_WORDS, SKETCH_WORDS, aligned_empty

GROUP_ROWS = BAND_BLOCKS = PLANE_WORDS  # so one word of a plane of unions stands for one block of rows
BAND_ROWS = BAND_BLOCKS * LANES
MAX_DENSITY = 0.1  # in fuller rows, a union has most bits
NEAR_COUNTS = np.array(sorted(range(-6, 7), key=abs))  # differences in the number of set bits


class Groups(NamedTuple):
    unions: np.ndarray  # uint64, (bands, words in a block); lane i is group i of the band
    sketches: np.ndarray  # uint64, (groups, SKETCH_WORDS, GROUP_ROWS)
    words: np.ndarray  # the library's own
    keys: np.ndarray  # by which the rows are sorted, of the first row of each block


Layout = tuple[Planes, BitOrder, Groups | None]


class Searchable:
    """The layout that a library keeps for its searches. It gains groups once enough queries have come to repay them."""

    def __init__(self, rows: Fingerprints) -> None:
        is_sparse = len(rows) >= MIN_ROWS and layout.counts_of(rows).mean() <= MAX_DENSITY * rows.n_bits
        self.queries_left = REPAYING_QUERIES if is_sparse else math.inf
        self.laid_out: Layout | None = None

    def layout_for(self, rows: Fingerprints, n_queries: int) -> Layout:
        self.queries_left -= REPAYING_QUERIES if pricing.is_eager() else n_queries
        wants_groups, laid_out = self.queries_left <= 0, self.laid_out
        if not laid_out or (wants_groups and not laid_out[2]):
            laid_out = self.laid_out = None  # frees the old layout first
            laid_out = self.laid_out = _grouped(rows) if wants_groups else (*layout.searchable(rows), None)
        return laid_out


@helper
def sketch_word(row: np.ndarray, first: int) -> np.uint64:
    folded = np.uint64(0)
    for word in range(first, len(row), SKETCH_WORDS):
        folded ^= row[np.uint64(word)]
    return folded


@Kernel
def _summarise(words: Array, rows: Array, unions: Array, sketches: Array) -> None:
    n_words = words.shape[1]
    for position in range(len(rows)):
        for word in range(0, n_words, PLANE_WORDS):
            prefetch_l1(words, rows[min(position + ROWS_AHEAD, len(rows) - 1)] * n_words + word)
        row, union = words[rows[position]], unions[position // GROUP_ROWS]
        for word in range(n_words):
            union[word] |= row[word]
        for word in range(SKETCH_WORDS):
            sketches[position // GROUP_ROWS, word, position % GROUP_ROWS] = sketch_word(row, word)


@Kernel
def _sort_keys(words: Array, counts: Array, chosen: Array, keys: Array) -> None:
    for row in range(len(keys)):
        key, parity = np.int64(counts[row]), np.int64(0)
        for bit in chosen:
            # In a Gray code, neighbouring keys differ in one bit.
            parity ^= np.int64(words[row, bit // np.uint64(WORD_BITS)] >> bit % np.uint64(WORD_BITS)) & 1
            key = key << 1 | parity
        keys[row] = key


def _keys_of(fingerprints: Fingerprints) -> np.ndarray:
    """Each row's number of set bits, and then those of its bits that divide the rows most evenly."""
    words, counts, keys = fingerprints.words, layout.counts_of(fingerprints), np.empty(len(fingerprints), np.int64)
    chosen = key_bits(words)
    tasks = spans(len(words), TASK_WORDS // words.shape[1])
    run_tasks(lambda rows: _sort_keys(words[rows], counts[rows], chosen, keys[rows]), tasks)
    return keys


def _grouped(fingerprints: Fingerprints) -> Layout:
    """`layout.searchable`, with alike rows together and in groups."""
    words, keys = fingerprints.words, _keys_of(fingerprints)
    library = layout.planes_of(fingerprints, keys.argsort())
    n_bands = -(-len(words) // BAND_ROWS)
    unions = aligned_empty(n_bands * library.planes.shape[1], np.uint64).reshape(n_bands, -1)
    sketches = aligned_empty(len(library.counts) * SKETCH_WORDS, np.uint64).reshape(-1, SKETCH_WORDS, GROUP_ROWS)
    sketches[len(words) // GROUP_ROWS :] = 0
    in_lane_order = np.arange(LANES).reshape(WORD_BITS, PLANE_WORDS).T.ravel()

    def fill(band: int) -> None:
        rows, packed = library.rows[band * BAND_ROWS :][:BAND_ROWS], np.zeros((LANES, words.shape[1]), np.uint64)
        _summarise(words, rows, packed, sketches[band * LANES :])
        layout.fill_planes(unions[band:], packed, in_lane_order)

    run_tasks(fill, range(n_bands))
    return library, layout.order_in(library), Groups(unions, sketches, words, keys[library.rows[::LANES]])


def alike_first(groups: Groups, bands: np.ndarray, own: slice) -> np.ndarray:
    """The bands, led by those most like the rows at these positions: their best hits tend to be there."""
    wanted = (NEAR_COUNTS[:, None] << KEY_BITS) + groups.keys[own.start // LANES : -(-own.stop // LANES)]
    alike = groups.keys[BAND_BLOCKS::BAND_BLOCKS].searchsorted(wanted.ravel(), "right")
    turns = np.full(len(bands), len(alike))
    np.minimum.at(turns, alike, np.arange(len(alike)))
    return bands[turns[bands].argsort(kind="stable")]
