"""The top k and the threshold search on a card, for every kind of row.

Both go through the queries in strips, with one wait for each. A `Search` scans a strip into one of the two keepers
of kernels/keepers.cuh, which hold a threshold search's hits or a top k. The scan is the same for both.
"""

from abc import ABC, abstractmethod
from itertools import groupby
from typing import Any, ClassVar, Generic, Literal, NamedTuple

import numpy as np

from ... import backend
from ...backend import Array, Namespace
from ...rows import Rows
from ...runtime.cards import Arithmetic, current_card
from ...runtime.threads import spans
from ...tiles.hits import Best, Emit, Hits, merge_top_k
from ...tiles.job import Job, length, wait
from .launch import ALL_PAIRS, NOT_OWN, UPPER_TRIANGLE, WARP, CudaKernel, formula_struct, region_struct
from .sides import LaidOut, Piece, Pieces, piece_pairs

KeeperName = Literal["Batch", "BestHits"]

BLOCK_SIDE = 128  # strips and tiles start at multiples of this, as kernels/tile.cuh needs
STRIP_SECONDS = 0.25  # so that Ctrl-C is prompt
BATCH_HITS, BYTES_PER_BATCH_HIT = 1 << 23, 64  # with the copies that leave the batch

MAX_LISTS = 512  # for one query
COLUMNS_PER_KEPT_HIT = 16  # a list should see many times k columns
LISTS_BYTES = 512 << 20
MAX_SLOTS = 1024  # past this k, finding the least slot costs more than its floor saves
MAX_RANKED = 512  # past this k, sorting is faster than counting the hits that beat each

# A tile of products in memory, and the least height at which a GEMM runs at full speed.
TILE_ENTRIES, TILE_ROWS = 1 << 27, 4096
SEGMENT = 1024  # as in kernels/search_row.cuh
WARPS_PER_MULTIPROCESSOR = 256  # several times as many as run at once, to even out their work

RANK = CudaKernel("rank")


class Keeper(NamedTuple):
    name: KeeperName
    struct: dict[str, Any]
    n_lists: int  # how many warps may share one row


def n_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK_SIDE)


def block_spans(stop: int, most: int, start: int = 0) -> list[slice]:
    """Spans that begin on a block's edge, of at most `most` rows or else one block."""
    return spans(stop, max(1, most // BLOCK_SIDE) * BLOCK_SIDE, start)


def strip_height(xp: Namespace, product: Arithmetic, n_columns: int, width: int) -> int:
    """How many rows to compare with so many columns between two checks for Ctrl-C."""
    return int(STRIP_SECONDS / current_card(xp).seconds(product, n_columns, width))


class Search(ABC, Generic[LaidOut]):
    """How one kind of rows is laid out and scanned."""

    min_lists: ClassVar[int] = 1  # of hits, for one row

    def __init__(self, job: Job) -> None:
        self.job, self.xp, self.formula = job, job.xp, formula_struct(job.metric, job.x.shape[1])

    @abstractmethod
    def kernel(self, keeper: KeeperName) -> CudaKernel:
        """The kernel that scans. Its check on first use runs the whole search."""

    @abstractmethod
    def side(self, rows: Rows) -> Pieces[LaidOut]:
        """`job.x` or `job.y`."""

    @abstractmethod
    def strip_height(self, n_columns: int) -> int: ...

    @abstractmethod
    def n_lists(self, n_rows: int, n_columns: int, most: int) -> int:
        """Among how many warps to share each row, up to about `most`, so as to fill the card."""

    @abstractmethod
    def scan(self, x: LaidOut, y: LaidOut, rows: slice, columns: slice, pairs: int, keeper: Keeper) -> None:
        """Queue the work that offers the keeper every pair of this region that may reach its row's floor."""

    def for_job(self, job: Job) -> "Search[LaidOut]":
        """The same kernel on other rows of the same kind."""
        return type(self)(job)

    def suits(self) -> bool:
        """Whether the job's values allow this search. It is called only if the kernel works."""
        return True

    def sides(self) -> tuple[Pieces[LaidOut], Pieces[LaidOut]]:
        y_side = self.side(self.job.y)
        return y_side if self.job.is_self else self.side(self.job.x), y_side


class TileSearch(Search[LaidOut]):
    """A search in two steps for each tile: a product into memory, and a kernel on kernels/search_row.cuh."""

    entry_bytes: ClassVar[int]

    @abstractmethod
    def scan_tile(self, x: LaidOut, y: LaidOut, rows: slice, columns: slice, **common: Any) -> None:
        """`common` holds the arguments that every such kernel takes."""

    def strip_height(self, n_columns: int) -> int:
        return max(TILE_ROWS, TILE_ENTRIES // n_columns)

    def n_lists(self, n_rows: int, n_columns: int, most: int) -> int:
        wanted = -(-WARPS_PER_MULTIPROCESSOR * current_card(self.xp).multiprocessors // n_rows)
        return max(1, min(wanted, -(-n_columns // SEGMENT), most))

    def scan(self, x: LaidOut, y: LaidOut, rows: slice, columns: slice, pairs: int, keeper: Keeper) -> None:
        n_entries = backend.n_that_fit(self.xp, min(TILE_ENTRIES, length(rows) * length(columns)), self.entry_bytes)
        is_whole = n_entries == length(rows) * length(columns)
        for tile in [columns] if is_whole else block_spans(columns.stop, n_entries // length(rows), columns.start):
            common = {"region": region_struct(rows, tile, pairs), "formula": self.formula, "keeper": keeper.struct}
            self.scan_tile(x, y, rows, tile, keeper_name=keeper.name, splits=keeper.n_lists, **common)


def _allowed(job: Job, y: Piece) -> tuple[dict[str, Array | None], int]:
    """The `Allowed` of kernels/keepers.cuh for a piece of the library, and how many rows it allows."""
    if job.allowed is None:
        return {"flags": None}, y.n_rows
    flags = job.allowed[y.start : y.start + y.n_rows]
    return {"flags": backend.move(flags.view(np.uint8), job.xp)}, int(np.count_nonzero(flags))


def find_top_k(search: Search[Any], k: int) -> Best:
    """`Engine.top_k`. For host rows the result is gathered on the host, since it need not fit the card."""
    job, parts = search.job, []
    home = job.xp if any(backend.on_device(rows.anchor) for rows in (job.x, job.y)) else np
    for _, pairs in groupby(piece_pairs(job, *search.sides()), lambda pair: pair[0].start):
        best = None
        for x, y, share in pairs:
            allowed, n_allowed = _allowed(job, y)
            if most := min(k, n_allowed - (job.is_self and x is y)):
                found = _top_k_of_pieces(search, x, y, allowed, most, share, home)
                best = merge_top_k([best, found], k) if best else found
            else:
                job.advance(share)
        assert best is not None  # there are at least k candidates
        parts.append(best)
    indices, scores = (field[0] if len(field) == 1 else home.concatenate(field) for field in zip(*parts, strict=True))
    return indices, scores


def _top_k_of_pieces(
    search: Search[Any], x: Piece, y: Piece, allowed: dict[str, Any], k: int, share: float, home: Namespace
) -> Best:
    job, xp, n_columns = search.job, search.xp, y.n_rows
    indices, scores = xp.empty((x.n_rows, k), np.int64), xp.empty((x.n_rows, k), np.float64)
    list_bytes = 12 * (2 * k + WARP)
    row_bytes = (search.min_lists + 2) * list_bytes  # the others are for merging, and for the slots
    height = min(search.strip_height(n_columns), max(LISTS_BYTES // row_bytes, 1), n_blocks(x.n_rows) * BLOCK_SIDE)
    for rows in block_spans(x.n_rows, backend.n_that_fit(xp, height, 2 * row_bytes)):
        if rows.start:
            wait(xp)
        most = min(MAX_LISTS, n_columns // (COLUMNS_PER_KEPT_HIT * k), LISTS_BYTES // (length(rows) * list_bytes))
        n_lists = search.n_lists(length(rows), n_columns, backend.n_that_fit(xp, most, 2 * length(rows) * list_bytes))
        keeper = _best_hits(xp, rows, allowed, k, n_lists, min(2 * k + WARP, n_columns))
        search.scan(x, y, rows, slice(0, n_columns), NOT_OWN if job.is_self and x is y else ALL_PAIRS, keeper)
        results = {"row_ids": x.order, "first_id": y.start, "in_order": k <= MAX_RANKED}
        results |= {"ids": indices, "scores": scores}
        scratch = _hit_list(xp, length(rows) * (2 * k + WARP))
        RANK.launch_warps(xp, length(rows), best=keeper.struct, n_rows=length(rows), scratch=scratch, **results)
        job.advance(share * length(rows) / x.n_rows)
    if k > MAX_RANKED:
        for rows in spans(x.n_rows, backend.n_that_fit(xp, x.n_rows, 256 * k)):  # a sort's keys and scratch
            indices[rows], scores[rows] = merge_top_k([(indices[rows], scores[rows])], k)
    return backend.move(indices, home), backend.move(scores, home)


def _hit_list(xp: Namespace, size: int) -> dict[str, Array]:
    return {"scores": xp.empty(size, np.float64), "ids": xp.empty(size, np.int32)}


def _best_hits(xp: Namespace, rows: slice, allowed: dict[str, Any], k: int, n_lists: int, capacity: int) -> Keeper:
    height, n_slots = length(rows), k if k <= MAX_SLOTS else 0
    zeros = xp.zeros(height * (1 + n_slots + -(-n_lists // 2)), np.uint64)  # one launch clears all three
    floors, slots, sizes = zeros[:height], zeros[height : height * (1 + n_slots)], zeros[height * (1 + n_slots) :]
    arrays = {"allowed": allowed, "floors": floors, "slots": slots if n_slots else None, "sizes": sizes.view(np.int32)}
    numbers = {"first_row": rows.start, "k": k, "n_lists": n_lists, "capacity": capacity}
    return Keeper("BestHits", {"lists": _hit_list(xp, height * n_lists * capacity), **arrays, **numbers}, n_lists)


Region = tuple[slice, slice]


def emit_hits(search: Search[Any], threshold: float, emit: Emit) -> None:
    """`Engine.threshold`. A region whose hits overflow the batch is searched again in parts."""
    job, xp, sides = search.job, search.xp, search.sides()
    n_pairs = len(job.x) * len(job.y)
    # One block's square is never divided.
    capacity = min(n_pairs, max(BLOCK_SIDE**2, backend.n_that_fit(xp, min(n_pairs, BATCH_HITS), BYTES_PER_BATCH_HIT)))
    batch = Hits(*(xp.empty(capacity, dtype) for dtype in (np.int32, np.int32, np.float64)))
    for x, y, share in piece_pairs(job, *sides, triangle=job.mirrored):
        pairs = ALL_PAIRS if not (job.is_self and x is y) else UPPER_TRIANGLE if job.mirrored else NOT_OWN
        strips = block_spans(x.n_rows, search.strip_height(y.n_rows))
        waiting = _weighted([(rows, slice(rows.start * (pairs == UPPER_TRIANGLE), y.n_rows)) for rows in strips], share)
        fixed = {"allowed": _allowed(job, y)[0], "row_ids": x.order, "threshold": threshold, "capacity": capacity}
        while waiting:
            (rows, columns), weight = waiting.pop()
            size = xp.zeros(1, np.uint64)
            struct = batch._asdict() | fixed | {"size": size}
            keeper = Keeper("Batch", struct, search.n_lists(length(rows), length(columns), length(columns)))
            search.scan(x, y, rows, columns, pairs, keeper)
            if (n_hits := size.item()) > capacity:
                waiting += _weighted(_quarters(rows, columns), weight)
                continue
            if n_hits:
                found = batch.take(slice(n_hits))
                emit(Hits(found.rows + np.int64(x.start), found.columns + np.int64(y.start), found.scores.copy()))
            job.advance(weight)


def _weighted(regions: list[Region], share: float) -> list[tuple[Region, float]]:
    areas = [length(rows) * length(columns) for rows, columns in regions]
    scale = share / sum(areas)
    return [(region, area * scale) for region, area in zip(regions, areas, strict=True)]


def _quarters(rows: slice, columns: slice) -> list[Region]:
    def cut(span: slice) -> list[slice]:
        return block_spans(span.stop, -(-n_blocks(length(span)) // 4) * BLOCK_SIDE, span.start)

    if length(rows) > BLOCK_SIDE:
        return [(part, columns) for part in cut(rows)]
    return [(rows, part) for part in cut(columns)]
