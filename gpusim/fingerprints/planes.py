"""Bits stored by position, as a saved library holds them, so that a query reads only the planes of its own bits.

Consecutive rows form a *segment*. Within it they take *positions* in order of their number of set bits, which lets
a search skip whole stretches. *Plane* B holds bit B of every position, packed 64 to a word.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from ..backend import Array, fits
from ..data.container import Arrays, frozen
from ..runtime.limits import require_memory
from ..runtime.threads import run_tasks, spans
from . import bits
from .bits import WORD_BITS
from .packed import Fingerprints

TRANSPOSED_WORDS = 1 << 17  # at a time, so that they stay in cache
# Picking one row's bits out of the planes costs about as much as transposing this many rows.
PICKING_COST = 64
FEW_ROWS = 2  # each takes a page from every plane, so for more the whole segment is read


class MappedFile(Protocol):
    """The file that planes are mapped from."""

    def require_unchanged(self) -> None:
        """Raise an error if the file has been cut or written into since it was opened."""

    def release(self, array: np.ndarray) -> None:
        """Stop counting a mapped array as this process's memory, until it is next read."""

    def damaged(self, cause: str) -> Exception:
        """The error to raise for impossible values."""


class MappedArray(Protocol):
    """An array in that file. Each part of it is tested against a checksum, once, before it is used."""

    unchecked: np.ndarray

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """These rows, checked."""

    def check(self, indices: np.ndarray, item_bytes: int | None = None) -> None:
        """Check the rows at these indices, or the items of the flattened array if their size is given."""


def _transpose(squares: np.ndarray) -> None:
    """Swap each bit's place in its word with its index on the first axis, of 64, by swapping ever smaller corners."""
    change = np.empty(squares.size // 2, np.uint64)
    for distance in (32, 16, 8, 4, 2, 1):
        upper, lower = squares.reshape(32 // distance, 2, -1).swapaxes(0, 1)
        step = np.right_shift(upper, distance, out=change.reshape(upper.shape))
        step ^= lower
        step &= np.uint64((2**64 - 1) // (2**distance + 1))  # the low half of every 2 × distance bits
        lower ^= step
        step <<= distance
        upper ^= step


def _groups(n_rows: int, n_words: int) -> list[slice]:
    """Spans of the words of a plane, to transpose in one go."""
    return spans(bits.n_words(n_rows), TRANSPOSED_WORDS // (WORD_BITS * n_words)) if n_words else []


def to_planes(words: np.ndarray, n_bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `planes`, `order` and `runs` of a `Segment` of these rows."""
    counts, (n_rows, n_words) = bits.count(words), words.shape
    order = counts.astype(np.min_scalar_type(n_bits)).argsort(kind="stable")  # NumPy sorts short integers by radix
    planes = np.empty((n_words, WORD_BITS, bits.n_words(n_rows)), np.uint64)
    padded = np.pad(order, (0, -n_rows % WORD_BITS)).reshape(-1, WORD_BITS)

    def fill(group: slice) -> None:
        squares = words.take(padded[group].T, axis=0)
        if group.stop == len(padded) and n_rows % WORD_BITS:
            squares[n_rows % WORD_BITS :, -1] = 0
        _transpose(squares)
        planes[:, :, group] = squares.transpose(2, 0, 1)

    run_tasks(fill, _groups(n_rows, n_words))
    sizes = np.bincount(counts)
    runs = np.column_stack([np.flatnonzero(sizes), sizes[sizes > 0]])
    return planes.reshape(-1, len(padded))[:n_bits], order.astype(np.uint32), runs.astype(np.uint32)


class Segment:
    """Most of `planes` and `order` is never read, so call `fetch` before using any part of them."""

    def __init__(
        self, planes: MappedArray, order: MappedArray, rows: slice, runs: np.ndarray, source: MappedFile
    ) -> None:
        """`order` is that of the whole library, of which this segment has `rows`."""
        self.planes = planes.unchecked  # uint64, (bits, ceil(rows / 64))
        self.order = order.unchecked[rows]  # uint32: the segment's row at each position
        self.runs = runs  # (runs, 2): a number of set bits, ascending, and how many consecutive positions have it
        self.source, self._mapped_planes, self._mapped_order, self._rows = source, planes, order, rows

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def _fetched(self) -> np.ndarray:
        """A flag for each plane."""
        return np.zeros(len(self.planes), bool)

    def fetch(self, planes: np.ndarray, with_order: bool = False) -> None:
        """Read these planes from the disk and test their checksums, unless that has been done."""
        if len(missing := planes[~self._fetched[planes]]):
            self._mapped_planes.check(missing)
            self._fetched[missing] = True
        if with_order:
            self._mapped_order.read(self._rows.start, self._rows.stop)

    def counts(self) -> np.ndarray:
        """The number of set bits at each position, as int32."""
        return np.repeat(self.runs[:, 0].astype(np.int32), self.runs[:, 1])

    def counts_at(self, positions: np.ndarray) -> np.ndarray:
        if len(positions) > len(self) // 32:
            return self.counts()[positions]
        return self.runs[self.runs[:, 1].cumsum().searchsorted(positions, "right"), 0]

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        self._mapped_order.check(self._rows.start + positions)
        return self._in_range(self.order[positions])

    def _in_range(self, rows: np.ndarray) -> np.ndarray:
        if rows.size and rows.max() >= len(self):
            raise self.source.damaged("a row number is out of range")
        return rows.astype(np.int64)

    def positions(self) -> np.ndarray:
        """The position of each row."""
        self.fetch(np.arange(0), with_order=True)
        positions = np.full(len(self), -1)
        positions[self._in_range(self.order)] = np.arange(len(self))
        if positions.min() < 0:
            raise self.source.damaged("a row number repeats")
        return positions

    def _require_counts(self, words: np.ndarray, counts: np.ndarray) -> None:
        # Kernels size their buffers by the counts, so these must be true.
        if not np.array_equal(np.bitwise_count(words).sum(axis=1, dtype=np.uint32), counts):
            raise self.source.damaged("a row has the wrong number of set bits")

    def words_at(self, positions: np.ndarray) -> np.ndarray:
        """The packed rows at a few positions."""
        if len(positions) > FEW_ROWS:
            self.fetch(np.arange(len(self.planes)))
        elif not self._fetched.all():
            plane_starts = np.arange(len(self.planes)) * self.planes.shape[1]
            self._mapped_planes.check(np.add.outer(plane_starts, positions // WORD_BITS), self.planes.itemsize)
        words = np.empty((len(positions), bits.n_words(len(self.planes))), np.uint64)
        for span in bits.row_chunks(positions, len(self.planes)):
            at = positions[span]
            picked = self.planes.view(np.uint8).T[at // 8] >> (at % 8).astype(np.uint8)[:, None] & 1
            words[span] = Fingerprints.from_dense(picked).words
        self._require_counts(words, self.counts_at(positions))
        return words

    def read_words(self, words: np.ndarray) -> np.ndarray:
        """Fill `words` with all the packed rows, in their order."""
        n_bits, n_words, counts = len(self.planes), words.shape[1], self.counts()
        self.fetch(np.arange(n_bits))
        self.positions()  # checks that every row will be written

        def fill(group: slice) -> None:
            block = np.empty((n_words * WORD_BITS, group.stop - group.start), np.uint64)
            block[:n_bits], block[n_bits:] = self.planes[:, group], 0
            squares = block.reshape(n_words, WORD_BITS, -1).transpose(1, 2, 0).copy()
            _transpose(squares)
            at = slice(group.start * WORD_BITS, group.stop * WORD_BITS)
            rows = squares.swapaxes(0, 1).reshape(-1, n_words)[: len(counts[at])]
            self._require_counts(rows, counts[at])
            words[self.order[at]] = rows

        run_tasks(fill, _groups(len(self), n_words))
        return words


class MappedFingerprints(Fingerprints):
    """The `Fingerprints` of a saved library. Searches read its segments; `words` reads them all into memory."""

    segment_rows: int  # in every segment but the last
    _segments: list[Segment]
    _source: MappedFile

    @classmethod
    def over(
        cls, source: MappedFile, segments: list[Segment], segment_rows: int, n_bits: int, fp_type: str | None
    ) -> Self:
        self = cls.__new__(cls)
        self._source, self._segments, self.segment_rows = source, segments, segment_rows
        self.shape, self.ids, self.fp_type, self._prepared = (sum(map(len, segments)), n_bits), None, fp_type, {}
        return self

    @property
    def segments(self) -> list[Segment]:
        self._source.require_unchanged()
        return self._segments

    @property
    def words(self) -> np.ndarray:  # type: ignore[override]
        self._source.require_unchanged()
        return self._words

    @cached_property
    def _words(self) -> np.ndarray:
        advice = "Search it with top_k or threshold_search, or take a slice at a time."
        require_memory(self.nbytes, "reading all the rows of a saved library", advice)
        words = np.empty((len(self), bits.n_words(self.n_bits)), np.uint64)
        for segment, rows in zip(self.segments, spans(len(self), self.segment_rows), strict=True):
            segment.read_words(words[rows])
        return frozen(words)

    @property
    def is_read(self) -> bool:
        """Whether `words` is in memory."""
        return "_words" in vars(self)

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def is_in_parts(self) -> bool:
        return len(self.segments) > 1 and not self.is_read and not fits(np, 2 * self.nbytes)  # the rows and a layout

    def parts(self) -> Iterator[tuple[slice, Self]]:
        if not self.is_in_parts:
            return super().parts()
        return ((span, self[span]) for span in spans(len(self), self.segment_rows))

    @property
    def anchor(self) -> Array:
        self._source.require_unchanged()
        return np.empty(0)

    @property
    def nbytes(self) -> int:
        return 8 * len(self) * bits.n_words(self.n_bits)

    @property
    def counts(self) -> np.ndarray:
        def read(_: Self) -> np.ndarray:
            parts = [segment.counts()[segment.positions()] for segment in self.segments]
            return np.concatenate([np.empty(0, np.int32), *parts])

        return self.prepared("counts", read)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and not self.is_read:
            (start, stop, step), size = key.indices(len(self)), self.segment_rows
            # Whole segments stay mapped.
            if step == 1 and start < stop and not start % size and (stop == len(self) or not stop % size):
                segments = self.segments[start // size : -(-stop // size)]
                return self.over(self._source, segments, size, self.n_bits, self.fp_type)._as_rows(self, key)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Any]:
        for rows in spans(len(self), self.segment_rows):
            yield from self._like(self._take(rows))._as_rows(self, rows)

    def _take(self, rows: slice | Array) -> Arrays:
        if self.is_read:
            return (self.words[rows],)
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        n_words = bits.n_words(self.n_bits)
        require_memory(8 * len(rows) * n_words, f"reading {len(rows):,} rows", "Take fewer at a time.")
        words = np.empty((len(rows), n_words), np.uint64)
        owners, places = np.divmod(rows, self.segment_rows)
        by_owner = owners.argsort(kind="stable")
        for chosen in np.split(by_owner, np.flatnonzero(np.diff(owners[by_owner])) + 1) if len(rows) else ():
            segment = self.segments[owners[chosen[0]]]
            if len(chosen) * PICKING_COST < len(segment):
                words[chosen] = segment.words_at(self._positions(segment)[places[chosen]])
            else:
                words[chosen] = segment.read_words(np.empty((len(segment), n_words), np.uint64))[places[chosen]]
        return (words,)

    def _positions(self, segment: Segment) -> np.ndarray:
        """`segment.positions()`, cached for the last segment, since a loop over rows asks for it repeatedly."""
        last = self._prepared.get("positions")
        if last is None or last[0] is not segment:
            last = self._prepared["positions"] = segment, segment.positions()
        return last[1]
