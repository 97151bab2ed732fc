"""Count fingerprints on any engine for bits.

A count c of a feature is c bits, its *levels* 1 to c, and Σ min(x, y) is the number of bits in common. The library's
most frequent levels get a place in ordinary fingerprints, the *head*. What remains of the counts is the *tail*. Few
pairs share any of it, so it is matched through an inverted index, and no large count is spelled out in bits.

`CountTiles` adds the two parts. The `cpu` engine adds them inside its own loop, where it can prune.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import backend
from ..backend import Array
from ..fingerprints import CountFingerprints, Fingerprints, bits
from ..fingerprints.bits import WORD_BITS, n_words
from ..gemm import Gemm
from ..metrics import NamedMetric, Value
from ..rows import Rows, Vectors
from ..rows.coerce import as_values
from ..runtime.threads import checkpoint, run_tasks, spans
from ..tiles.engine import Engine
from ..tiles.job import FLOAT64, MAX_BITS, Job, length
from ..tiles.stream import Shape, Tiles

MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, SAMPLE_ENTRIES = 2048, 8192, 1 << 20
MAX_LEVELS = WORD_BITS - 1
# A level that fewer rows have costs less as a list of those rows than as a bit of every row.
LEAST_SHARE = 1 / 1024
# The head stays about half as large as the rows themselves. A small one may double, which halves the matches.
BITS_PER_ENTRY, MIN_BITS, MAX_HEAD_BITS = 48, 256, 8192
SMALL_HEAD_BYTES = 64 << 20
SPARE_SLOT_BITS = 6
MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93], np.uint64)
TASK_ENTRIES = 1 << 16


class Tail(NamedTuple):
    """What is left of the counts, in order of row."""

    rows: np.ndarray  # uint32
    keys: np.ndarray
    values: np.ndarray


def _common_levels(library: CountFingerprints) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The keys whose first levels are common in a sample, how many levels those are, and how often they occur."""
    mean_entries = max(1, len(library.keys) // len(library))
    most_bits = BITS_PER_ENTRY * mean_entries
    most_bits *= 2 if len(library) * most_bits // 8 < SMALL_HEAD_BYTES else 1
    most_bits = min(max(most_bits // MIN_BITS, 1) * MIN_BITS, MAX_HEAD_BITS)
    size = max(1, min(max(len(library) // 16, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS, SAMPLE_ENTRIES // mean_entries))
    if len(library) > size:
        library = library.without_ids()[np.sort(np.random.default_rng(0).choice(len(library), size, replace=False))]
    keys, places, n_rows = np.unique(library.keys, return_inverse=True, return_counts=True)
    common = np.argsort(-n_rows, kind="stable")[:most_bits]
    rank = np.full(len(keys), len(common))
    rank[common] = np.arange(len(common))
    cells = rank[places] * MAX_LEVELS + (MAX_LEVELS - np.minimum(library.values, MAX_LEVELS))
    ending = np.bincount(cells, minlength=(len(common) + 1) * MAX_LEVELS).reshape(-1, MAX_LEVELS)[:-1]
    frequency = ending.cumsum(axis=1)[:, ::-1].ravel()  # of each key's level 1, 2, …
    chosen = np.flatnonzero(frequency >= max(1, LEAST_SHARE * len(library)))
    chosen = chosen[np.argsort(-frequency[chosen], kind="stable")[:most_bits]]
    levels = np.bincount(chosen // MAX_LEVELS, minlength=len(common))
    return keys[common][levels > 0], levels[levels > 0], n_rows[common][levels > 0]


class Vocabulary:
    """A hash table of the head's keys. Any choice of head gives the same scores, so a key whose slot a commoner one
    has taken simply stays in the tail."""

    def __init__(self, library: CountFingerprints) -> None:
        keys, levels, n_rows = _common_levels(library)
        slot_bits = len(keys).bit_length() + SPARE_SLOT_BITS
        self.shift = np.uint64(64 - slot_bits)
        tables = [np.unique(keys * multiplier >> self.shift, return_index=True) for multiplier in MULTIPLIERS]
        best = int(np.argmax([np.square(n_rows[kept]).sum() for _, kept in tables]))
        self.multiplier, (slots, kept) = MULTIPLIERS[best], tables[best]
        self.table = np.zeros(1 << slot_bits, np.uint16)  # entry 0 has no levels
        self.table[slots] = np.arange(1, len(kept) + 1)
        self.keys = np.concatenate([np.zeros(1, np.uint64), keys[kept]])
        self.levels = np.concatenate([[0], levels[kept]]).astype(np.uint32)
        self.first_bits = self.levels.cumsum(dtype=np.uint64) - self.levels
        self.n_bits = WORD_BITS * max(1, n_words(int(self.levels.sum())))

    def split(self, rows: CountFingerprints, chosen: np.ndarray | None = None) -> tuple[Fingerprints, Tail]:
        """The head and the tail of the rows, or of the `chosen` ones."""
        n_rows, rows = len(rows if chosen is None else chosen), rows.without_ids()
        words = np.zeros((n_rows, self.n_bits // WORD_BITS), np.uint64)
        tasks = spans(n_rows, TASK_ENTRIES * len(rows) // max(len(rows.keys), 1))
        tails: dict[int, Tail] = {}

        def work(span: slice) -> None:
            part = rows if len(tasks) == 1 and chosen is None else rows[span if chosen is None else chosen[span]]
            tails[span.start] = self._split(part, span.start, words[span])

        run_tasks(work, tasks)
        fields = zip(*(tails.pop(span.start) for span in tasks), strict=True)
        return Fingerprints.assemble((words,), self.n_bits), Tail(*map(np.concatenate, fields))

    def _split(self, part: CountFingerprints, first_row: int, words: np.ndarray) -> Tail:
        owners = np.repeat(np.arange(len(part), dtype=np.uint32), part.indptr[1:] - part.indptr[:-1])
        entries = self.table.take((part.keys * self.multiplier >> self.shift).view(np.int64)).astype(np.intp)
        entries *= self.keys.take(entries) == part.keys
        spelled, first = np.minimum(part.values, self.levels.take(entries)), self.first_bits.take(entries)
        run, shift = (np.uint64(1) << spelled) - np.uint64(1), first % np.uint64(WORD_BITS)
        places = (first // np.uint64(WORD_BITS) + owners * np.uint64(words.shape[1])).view(np.int64)
        np.add.at(words.reshape(-1), places, run << shift)
        over = np.flatnonzero(shift + spelled > WORD_BITS)  # runs that go on in the next word
        np.add.at(words.reshape(-1), places[over] + 1, run[over] >> np.uint64(WORD_BITS) - shift[over])
        left = np.flatnonzero(part.values > spelled)
        return Tail(owners[left] + np.uint32(first_row), part.keys[left], (part.values - spelled)[left])


def vocabulary_of(library: CountFingerprints) -> Vocabulary:
    return library.prepared("vocabulary", Vocabulary)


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
        self.token = object()  # a cache key that holds no reference to the index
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


HOST_MATCHES, DEVICE_MATCHES = 1 << 17, 1 << 24  # handled at a time


def _common(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return xy


COMMON_BITS = NamedMetric("common bits", _common, single_division=True)
COMMON_BITS.bounds = (0.0, float(MAX_BITS))


def _of_bits(rows: Rows) -> CountFingerprints:
    if isinstance(rows, Vectors) and rows.is_sparse:
        return CountFingerprints.from_dense(rows.data)
    parts = (rows[span] for span in bits.row_chunks(rows.anchor, rows.shape[1]))
    return CountFingerprints.concatenate(CountFingerprints.from_dense(np.asarray(part)) for part in parts)


def counted(job: Job) -> tuple[CountFingerprints, CountFingerprints]:
    """The sides of a job that is `on_counts`, with sparse bits as counts of 1."""
    x, y = (
        rows if isinstance(rows, CountFingerprints) else rows.prepared("counted", _of_bits) for rows in (job.x, job.y)
    )
    return x, y


def _indexed(library: CountFingerprints) -> tuple[Index, Fingerprints, Lists]:
    """The head and the lists stay where the rows live."""
    heads: list[Fingerprints] = []
    index = Index(library.to("cpu"), np.arange(len(library)), lambda _, head: heads.append(head))
    xp = backend.namespace(library.anchor)
    return (
        index,
        Fingerprints.concatenate(heads).to(library.device),
        Lists(*(backend.move(field, xp) for field in index.lists)),
    )


class CountTiles(Tiles):
    def __init__(self, job: Job, dtype: np.dtype, engine: Engine) -> None:
        super().__init__(job, dtype, job.xp)
        x, y = counted(job)
        index, head, lists = y.prepared("index", _indexed)
        queries, move = index.queries(x), partial(backend.move, xp=job.xp)
        self.heads = engine.tiles(replace(job, x=queries.head, y=head, is_self=False, metric=COMMON_BITS), FLOAT64)
        self.calls_blas, self.grain, self.panel_length = (
            self.heads.calls_blas,
            self.heads.grain,
            self.heads.panel_length,
        )
        self.lists, self.lookups = Lists(*map(move, lists)), Lookups(*map(move, queries.lookups))
        self.xx, self.yy = (move(rows.counts).astype(np.float64) for rows in (x, y))
        self.apply = engine.apply

    def shape(self, in_place: bool = False) -> Shape:
        return self.heads.shape()

    def load(self, panel: slice) -> None:
        self.heads.load(panel)

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        self._add_tails(rows, columns, xy := self.heads.scores(rows, columns))
        self.apply(self.job.metric, xy, self.xx[rows], self.yy[columns], max(1, self.job.x.shape[1]), out)

    def _add_tails(self, rows: slice, columns: slice, xy: Array) -> None:
        xp, (places, counts), indptr = self.xp, self.lists, self.lookups.indptr[rows.start : rows.stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        if not length(entries):
            return
        lists = places[self.lookups.starts[entries]] >> LIST << LIST
        starts, stops = (places.searchsorted(lists + np.uint64(edge)) for edge in (columns.start, columns.stop))
        ends = (stops - starts).cumsum()
        row_starts = (indptr.searchsorted(xp.arange(entries.start, entries.stop), "right") - 1) * length(columns)
        n_matches, step = int(ends[-1]), HOST_MATCHES if xp is np else backend.card_chunk(xp, DEVICE_MATCHES, 96)
        for first in range(0, n_matches, step):
            checkpoint()
            matches = xp.arange(first, min(first + step, n_matches))
            entry = ends.searchsorted(matches, "right")
            listed = matches + (stops - ends)[entry]
            targets = row_starts[entry] + ((places[listed] & POSITION_MASK).astype(np.int64) - columns.start)
            shared = xp.minimum(counts[listed], self.lookups.values[entries][entry])
            xp.add.at(xy.reshape(-1), targets, shared.astype(np.float64))


class OnCounts(Engine):
    """An engine for bits, as an engine for counts."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        if job.multiplies_counts:
            x, y = as_values(*counted(job))
            return Gemm().tiles(replace(job, x=x, y=y), dtype)
        return CountTiles(job, dtype, self.engine)
