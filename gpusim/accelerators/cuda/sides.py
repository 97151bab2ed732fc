"""The two sides of a job on the card, in the layout that a kernel needs: whole if they fit, and otherwise in pieces."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from ... import backend
from ...backend import Array, CardArray, Namespace
from ...fingerprints import Fingerprints
from ...rows import Rows, awaits_packing
from ...runtime.threads import spans
from ...tiles.job import Job, wait

MAX_ROWS = 1 << 30  # of a piece, since kernels number its rows in 32 bits
PIECE_BYTES = 256 << 20


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of a set, on the card. A subclass adds their layout."""

    start: int  # the first row's number in the set
    n_rows: int

    @property
    def order(self) -> Array | None:
        """If the layout sorts the rows, each one's number within the piece."""
        return None


LaidOut = TypeVar("LaidOut", bound=Piece)


def card_dtype(dtype: np.dtype) -> np.dtype:
    """The type that host values take on a card, which has no long double and one byte order."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def _part(rows: Rows, cut: slice) -> Rows:
    if awaits_packing(rows):
        return Fingerprints.from_dense(rows.arrays[0][cut])
    return rows if cut == slice(0, len(rows)) else rows.without_ids()[cut]


def _uploads(xp: Namespace, rows: Rows, cuts: list[slice]) -> Iterator[Rows]:
    """These parts of the rows on the card. While the caller works on one, a thread copies the next."""
    if len(cuts) == 1 or backend.on_device(rows.anchor):
        yield from (_part(rows, cut).to("cuda") for cut in cuts)
        return
    card, stream = xp.cuda.Device(), xp.cuda.Stream(non_blocking=True)

    def copy(part: Rows, targets: tuple[CardArray, ...]) -> Rows:
        with card:
            for array, target in zip(part.arrays, targets, strict=True):
                target.set(np.ascontiguousarray(array, target.dtype), stream)
                stream.synchronize()
            return part.kind().assemble(targets, part.shape[1])

    def begin(cut: slice) -> Future[Rows]:
        part = _part(rows, cut)
        targets = tuple(xp.empty(array.shape, card_dtype(array.dtype)) for array in part.arrays)
        wait(xp)  # the pool hands out memory that the current stream may still be using
        return copier.submit(copy, part, targets)

    with ThreadPoolExecutor(1) as copier:
        coming = begin(cuts[0])
        for cut in cuts[1:]:
            ready, coming = coming.result(), begin(cut)
            yield ready
        yield coming.result()


class Pieces(Generic[LaidOut]):
    """One side of a job, cut into pieces. Rows that live on the card keep their layout under `key`, if it fits.

    `lay_out(rows, start)` takes rows on the card, and needs `row_bytes` for each, or as many as the rows have.
    """

    def __init__(
        self, rows: Rows, xp: Namespace, lay_out: Callable[[Any, int], LaidOut], row_bytes: int, key: Hashable = None
    ) -> None:
        self.rows, self.xp, self.lay_out, self.row_bytes = rows, xp, lay_out, max(1, row_bytes)
        is_kept = key is not None and backend.on_device(rows.anchor)
        self.whole = rows.prepared(key, self._whole_if_room) if is_kept else None
        self.piece_rows = len(rows)
        if not self.whole:  # the card holds a piece and the next, each as it came and as laid out, for two sides
            most = min(len(rows), PIECE_BYTES // self.row_bytes)
            self.piece_rows = max(1, backend.n_that_fit(xp, most, 4 * self.row_bytes))
        self.cuts = spans(len(rows), self.piece_rows)

    def _whole_if_room(self, rows: Rows) -> LaidOut | None:
        if len(rows) > MAX_ROWS or not backend.fits(self.xp, len(rows) * self.row_bytes):
            return None
        whole = self.lay_out(rows, 0)
        if not getattr(rows, "is_borrowed", False):
            wait(self.xp)  # a later call may be on another stream
        return whole

    def pieces(self, cuts: list[slice]) -> Iterator[LaidOut]:
        """For each cut, a piece that holds it."""
        if self.whole:
            yield from [self.whole] * len(cuts)
        elif cuts:
            for cut, rows in zip(cuts, _uploads(self.xp, self.rows, cuts), strict=True):
                piece = self.lay_out(rows, cut.start)
                self.whole = piece if piece.n_rows == len(self.rows) else None
                yield piece


def piece_pairs(
    job: Job, x_side: Pieces[LaidOut], y_side: Pieces[LaidOut], triangle: bool = False
) -> Iterator[tuple[LaidOut, LaidOut, float]]:
    """Each piece of x with each piece of y, and their share of the job.

    A self job has one side, and a piece comes first with itself, as one object. A `triangle` leaves out the earlier
    pieces.
    """
    n_pairs = len(job.x) * len(job.y)
    for at, x in enumerate(x_side.pieces(x_side.cuts)):
        others = y_side.cuts
        if job.is_self:
            yield x, x, x.n_rows**2 / n_pairs
            others = others[at + 1 :] + ([] if triangle else others[:at])
        for y in y_side.pieces(others):
            yield x, y, (1 + triangle) * x.n_rows * y.n_rows / n_pairs
