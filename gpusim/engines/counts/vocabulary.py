"""Which levels of which features are the head, and the division of rows into head and tail."""

from typing import NamedTuple

import numpy as np

from ...fingerprints import CountFingerprints, Fingerprints
from ...fingerprints.bits import WORD_BITS, n_words
from ...runtime.threads import run_tasks, spans

SAMPLE_ROWS, SAMPLE_ENTRIES = 8192, 1 << 20
MAX_LEVELS = WORD_BITS - 1
# A level that fewer rows have costs less as a list of those rows than as a bit of every row.
LEAST_SHARE = 1 / 1024
# The head stays about half as large as the rows themselves. A small one may double, which halves the matches.
BITS_PER_ENTRY, MIN_BITS, MAX_BITS = 48, 256, 8192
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
    most_bits = min(max(most_bits // MIN_BITS, 1) * MIN_BITS, MAX_BITS)
    size = max(1, min(SAMPLE_ROWS, SAMPLE_ENTRIES // mean_entries))
    if len(library) > size:
        library = library.without_ids()[np.sort(np.random.default_rng(0).integers(len(library), size=size))]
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
