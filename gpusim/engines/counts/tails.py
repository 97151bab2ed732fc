"""The two sides of a job on counts: a library with lists of the rows that have each tail key, and queries that know
their lists."""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...fingerprints import CountFingerprints, Fingerprints
from .vocabulary import Tail, Vocabulary

# A list's number and a position share one word, so that one sorted array holds all the lists.
POSITION_BITS = 32
LIST, POSITION_MASK = np.uint64(POSITION_BITS), np.uint64((1 << POSITION_BITS) - 1)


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

    def __init__(self, vocabulary: Vocabulary, tail: Tail) -> None:
        self.vocabulary, self.long_keys, self.token = vocabulary, None, object()  # a token keeps no memory alive
        rows, keys, values = tail
        if keys.size and keys.max() > POSITION_MASK:  # too long to be the numbers of their lists
            self.long_keys, keys = np.unique(keys, return_inverse=True)
        places = keys.view(np.uint64)  # the tail is used up
        places <<= LIST
        places |= np.arange(len(keys), dtype=np.uint32)
        places.sort()
        order = places.astype(np.uint32)
        places &= ~POSITION_MASK
        places |= rows[order]
        self.lists = Lists(places, values[order])

    @classmethod
    def of(cls, library: CountFingerprints, order: np.ndarray | None = None) -> tuple["Index", Fingerprints]:
        """The index and the head of host rows, at the positions that `order` gives them."""
        vocabulary = library.prepared("vocabulary", Vocabulary)
        head, tail = vocabulary.split(library, order)
        return cls(vocabulary, tail), head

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
