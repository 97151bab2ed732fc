"""The two sides of a job on counts: a library with lists of the rows that have each tail key, and queries that know
their lists."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...fingerprints import CountFingerprints, Fingerprints
from ...runtime.threads import spans
from .vocabulary import Tail, vocabulary_of

# A list's number and a position share one word, so that one sorted array holds all the lists.
POSITION_BITS = 32
LIST, POSITION_MASK = np.uint64(POSITION_BITS), np.uint64((1 << POSITION_BITS) - 1)
PIECE_ROWS, STEP_ENTRIES = 1 << 15, 1 << 18


class Lists(NamedTuple):
    places: Array  # uint64, ascending: a list's number, then the position of a row that is on it
    values: Array  # uint32: that row's count


class Lookups(NamedTuple):
    """The queries' tails as compressed rows, less the keys that the library lacks."""

    indptr: Array
    starts: Array  # each key's list, as a span of `Lists`
    stops: Array
    values: Array


class SplitQueries(NamedTuple):
    head: Fingerprints
    lookups: Lookups
    n_matches: np.ndarray  # the length of each query's lists together


class Index:
    """How a library was split, and its tail. Queries that are split the same way can be compared with it."""

    def __init__(
        self, library: CountFingerprints, order: np.ndarray, take_head: Callable[[slice, Fingerprints], object]
    ) -> None:
        """Put host rows at the positions that `order` gives them. Their head is handed over a piece at a time."""
        self.vocabulary = vocabulary_of(library)
        self.long_keys: np.ndarray | None = None
        self.token = object()  # a token keeps no memory alive
        # The pages that the tail does not reach are never touched.
        tail, size = Tail(*(np.empty(len(library.keys), kind) for kind in (np.uint32, np.uint64, np.uint32))), 0
        for span in spans(len(library), PIECE_ROWS):
            head, piece = self.vocabulary.split(library, order[span])
            take_head(span, head)
            for whole, part in zip(tail, piece._replace(rows=piece.rows + np.uint32(span.start)), strict=True):
                whole[size : size + len(part)] = part
            size += len(piece.rows)
        for whole in tail:
            whole.resize(size, refcheck=False)
        self.lists = self._sorted(*tail)

    def _sorted(self, rows: np.ndarray, keys: np.ndarray, values: np.ndarray) -> Lists:
        """Sorting each key with its entry's number, in place, is several times faster than `argsort`."""
        if keys.size and keys.max() > POSITION_MASK:  # too long to be the numbers of their lists
            self.long_keys, keys = np.unique(keys, return_inverse=True)
        lists, steps = Lists(keys.view(np.uint64), np.empty_like(values)), spans(len(keys), STEP_ENTRIES)
        for span in steps:
            lists.places[span] = lists.places[span] << LIST | np.arange(span.start, span.stop, dtype=np.uint64)
        lists.places.sort()
        for span in steps:
            entries = lists.places[span].astype(np.uint32)
            lists.places[span], lists.values[span] = (
                lists.places[span] & ~POSITION_MASK | rows[entries],
                values[entries],
            )
        return lists

    def queries(self, rows: CountFingerprints) -> SplitQueries:
        """The rows keep this for the last library that they met."""
        kept: list[tuple[object, SplitQueries]] = rows.prepared("split", lambda _: [])
        found = next((split for token, split in kept[:] if token is self.token), None)
        if found is None:
            kept[:] = [(self.token, found := self._queries(rows.to("cpu")))]
        return found

    def _queries(self, rows: CountFingerprints) -> SplitQueries:
        head, (owners, keys, values) = self.vocabulary.split(rows)
        if self.long_keys is None:
            numbers, is_known = keys, keys <= POSITION_MASK
        else:
            at = self.long_keys[:-1].searchsorted(keys)
            numbers, is_known = at.view(np.uint64), self.long_keys[at] == keys
        order = numbers.argsort()  # searches in order stay in the cache
        starts, stops, first = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64), numbers[order] << LIST
        starts[order] = self.lists.places.searchsorted(first)
        stops[order] = self.lists.places.searchsorted(first | POSITION_MASK, "right")
        kept = np.flatnonzero(is_known & (starts < stops))
        owners, starts, stops = owners[kept], starts[kept], stops[kept]
        lookups = Lookups(owners.searchsorted(np.arange(len(rows) + 1)), starts, stops, values[kept])
        return SplitQueries(head, lookups, np.bincount(owners, stops - starts, len(rows)).astype(np.int64))
