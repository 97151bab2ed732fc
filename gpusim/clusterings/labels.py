"""A label vector as integer codes, in the order of its labels.

Integer labels are their own codes, so most input is never copied. Other labels are numbered through a hash table,
which is several times quicker than sorting the vector.
"""

import math
import numbers
import struct
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..backend import Array, MaybeNone
from ..data import frames
from ..runtime.threads import run_tasks, spans

Label = Hashable  # a number or a string, as a rule
Objects = Sequence[Any] | np.ndarray

ITEMS_PER_STEP = 1 << 22  # between two checks for Ctrl-C
SCRATCH_BYTES_PER_ITEM = 40  # of the temporary arrays that counting or sorting a block of items takes
SAMPLE_SIZE = 1024  # the items that a range is guessed from
SPARE_CODES = 1 << 12  # a range may exceed twice the number of items by this much before its labels are hashed
OBJECT_BLOCK = 4096
BLOCK_BYTES = 1 << 20  # stays in cache between the passes over it; with less, two threads wait for the GIL
FEW_ITEMS = 512  # sorting so few is quicker than hashing them
GOLDEN_RATIO = 0x9E3779B97F4A7C15  # 2**64 / φ, the multiplier of Fibonacci hashing


class Codes(NamedTuple):
    """One clustering: each item's value lies in `range(low, low + width)`, in the order of the labels."""

    values: Array
    low: int
    width: int
    labels: np.ndarray  # the label of each value from `low` up. If empty, each value is its own label, of this dtype
    guessed: bool = False  # the range comes from a sample, and some values may lie outside it
    sizes: Array | MaybeNone = None  # the items with each value, once `compacted`
    listed: bool = False  # from a list of clusters: empty ones count, and the last value means "in none"

    def positions(self) -> Array:
        """The values counted from `low`, as int64."""
        values = self.values.astype(np.int64, copy=False)
        return values - self.low if self.low else values

    def part(self, items: slice) -> "Codes":
        """The codes of some of the items, in the same range."""
        return Codes(self.values[items], self.low, self.width, self.labels, self.guessed)

    def labels_at(self, positions: np.ndarray) -> np.ndarray:
        """The labels of the values `low + positions`."""
        if not len(self.labels):
            return (positions + self.low).astype(self.labels.dtype)
        return self.labels[positions]

    def within_range(self) -> bool:
        """Whether the range holds every value."""
        return not self.guessed or self.low <= int(self.values.min()) <= int(self.values.max()) < self.low + self.width

    def with_range(self, low: int, high: int) -> "Codes":
        """These codes with their true range in place of a guess."""
        return self._replace(low=low, width=high - low + 1, guessed=False) if self.guessed else self

    def _is_scattered(self) -> bool:
        return self.width > 2 * len(self.values) + SPARE_CODES

    def measured(self) -> "Codes":
        """These codes with a true range, renumbered if that is far longer than the number of items."""
        codes = self
        if self.guessed and not self._is_scattered():
            codes = self.with_range(int(self.values.min()), int(self.values.max()))
        if codes.listed or not codes._is_scattered():
            return codes
        values, present = _number_array(codes.values)
        return _numbered(values, codes.labels_at(present.astype(np.int64) - codes.low))

    def compacted(self) -> "Codes":
        """These codes renumbered from 0 with no value unused, and with their sizes."""
        if self.sizes is not None:
            return self
        codes, xp = self.measured(), backend.namespace(self.values)
        blocks, sizes = item_blocks(codes.values, least=codes.width // 4), xp.zeros(codes.width, np.int64)
        for block in blocks:
            sizes += count_values(codes.part(block).positions(), codes.width)
        used, narrow = sizes.nonzero()[0], np.min_scalar_type(-codes.width - 1)
        ranks = (xp.cumsum(sizes > 0) - 1).astype(narrow) if len(used) < codes.width else None
        values = xp.empty(len(codes.values), narrow)

        def renumber(block: slice) -> None:
            positions = codes.part(block).positions()
            values[block] = positions if ranks is None else ranks.take(positions)

        run_tasks(renumber, blocks, threads=None if xp is np else 1)
        return Codes(values, 0, len(used), codes.labels_at(backend.to_host(used)), sizes=sizes[used])


def item_blocks(values: Array, least: int = 0) -> list[slice]:
    """The items in blocks: on a GPU as large as its free memory allows, and on the host of `least` or more."""
    if backend.on_device(values):
        return spans(len(values), backend.n_that_fit(backend.namespace(values), len(values), SCRATCH_BYTES_PER_ITEM))
    return spans(len(values), max(ITEMS_PER_STEP, least))


def count_values(values: Array, width: int) -> Array:
    """How often each of `range(width)` occurs."""
    xp = backend.namespace(values)
    return xp.bincount(values, minlength=width) if len(values) else xp.zeros(width, np.int64)


def encode(values: Any, name: str) -> Codes:
    """The codes of a list, a tuple, a pandas Categorical, Arrow strings or a 1-D array, where it lives."""
    if not len(values):
        return _numbered(np.empty(0, np.int64), np.empty(0, np.int64))
    if hasattr(values, "categories"):
        return _categorical(np.asarray(values.codes), np.asarray(values.categories), name)
    if hasattr(values, "dictionary_encode"):
        return _categorical(*frames.factorize(values), name)
    if isinstance(values, list | tuple) or values.dtype.kind in "OT":
        if hasattr(values[0], "__dlpack__"):  # 0-d tensors, which hash by identity
            values = [label.item() if getattr(label, "ndim", None) == 0 else label for label in values]
        if is_integer(values[0]) and (integers := as_int64(values)) is not None:
            return _integers(integers, integers.dtype)
        return _numbered(*_number_objects(values, name))
    dtype = values.dtype
    if not dtype.isnative:
        return encode(values.astype(dtype.newbyteorder("=")), name)
    if dtype.kind == "b":
        return Codes(values.astype(np.uint8), 0, 2, np.empty(0, dtype))
    if dtype == np.uint64:
        if int(values.max()) < 2**63:
            return _integers(values.astype(np.int64), dtype)
    elif dtype.kind in "iu":
        return _integers(values, dtype)
    elif dtype.kind == "f":
        return _floats(values, name)
    elif dtype.kind in "mM":
        _refuse_missing(values, name)
    elif dtype.kind not in "SU":
        raise TypeError(f"{name} has labels of type {dtype}; use real numbers or strings")
    return _numbered(*_number_array(values))


def _numbered(values: Array, labels: np.ndarray) -> Codes:
    return Codes(values, 0, len(labels), labels)


def _integers(values: Array, label_dtype: np.dtype) -> Codes:
    """The labels as their own codes. A long vector's range is guessed from a sample, which saves two passes."""
    step = len(values) // SAMPLE_SIZE | 1  # odd, so that it seldom falls in step with a pattern
    sample = np.ascontiguousarray(backend.to_host(values[::step]))
    low, high = sample.item(sample.argmin()), sample.item(sample.argmax())  # a fifth of the time of min and max
    if step > 1:
        margin, limits = 1 + (high - low) // 32, np.iinfo(values.dtype)
        low, high = max(low - margin, limits.min), min(high + margin, limits.max)
    return Codes(values, low, high - low + 1, np.empty(0, label_dtype), guessed=step > 1)


def _floats(values: Array, name: str) -> Codes:
    """Whole numbers, as image files often store labels, need no hashing."""
    low, high = float(values.min()), float(values.max())
    if -(2**31) < low <= high < 2**31 - 1:
        whole = values.astype(np.int16 if max(-low, high) < 2**15 - 1 else np.int32)
        if (whole == values).all():
            return Codes(whole, int(low), int(high) - int(low) + 1, np.empty(0, values.dtype))
    _refuse_missing(values, name)
    return _numbered(*_number_array(values))


def _refuse_missing(values: Array, name: str) -> None:
    xp = backend.namespace(values)
    if len(missing := xp.flatnonzero(~xp.isfinite(values))):
        raise _missing_label(name, int(missing[0]), values[int(missing[0])])


def _categorical(codes: np.ndarray, labels: np.ndarray, name: str) -> Codes:
    if codes.min() < 0:
        raise _missing_label(name, int(codes.argmin()), "NaN")
    categories = encode(labels, f"{name}.categories").compacted()
    ranks = categories.values
    return _numbered(codes if (ranks[1:] > ranks[:-1]).all() else ranks.take(codes), categories.labels)


def _missing_label(name: str, position: int, label: object) -> ValueError:
    return ValueError(
        f"{name} has a missing or infinite label ({label}) at position {position}; "
        "drop such items, or give them a label and pass it as ignore= or noise="
    )


def _number_array(values: Array) -> tuple[Array, np.ndarray]:
    """Each item's code, and the sorted distinct labels on the host, for an array of a fixed-width dtype."""
    if backend.on_device(values) or len(values) <= FEW_ITEMS or values.dtype.kind not in "iufSU":
        labels, codes = backend.namespace(values).unique(values, return_inverse=True)
        return codes, backend.to_host(labels)
    codes, labels = _number_by_hash(values)
    order = np.argsort(labels)
    return _renumber(codes, order), labels[order]


def _hashes(block: np.ndarray) -> np.ndarray:
    """A uint64 for each label, equal for equal labels, with well-mixed high bits."""
    if block.dtype.kind in "SU":
        unit = np.uint32 if block.dtype.kind == "U" else np.uint8
        characters: Array = np.ascontiguousarray(block).view(unit).reshape(len(block), -1)
        weights = np.full(characters.shape[1], GOLDEN_RATIO >> 32, np.uint32).cumprod(dtype=np.uint32)
        block = np.einsum("ij,j->i", characters, weights)
    elif block.dtype.kind == "f":
        block = np.add(block, 0.0, dtype=np.float64).view(np.uint64)  # adding 0 turns -0 into 0
    return np.multiply(block, np.uint64(GOLDEN_RATIO), dtype=np.uint64, casting="unsafe")


def _number_by_hash(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes in no particular order, and the label of each.

    The first label to reach a slot of the hash table keeps it. The few that find theirs taken are sorted.
    """
    bits = len(values).bit_length()
    code_in_slot = np.zeros(1 << bits, np.int32 if bits < 31 else np.int64)  # 0: free
    labels = np.empty(len(values) + 1, values.dtype)
    codes = np.empty(len(values), code_in_slot.dtype)
    next_code, collided = 1, []
    for span in spans(len(values), BLOCK_BYTES // values.itemsize):
        block = values[span]
        slots = (_hashes(block) >> np.uint64(64 - bits)).view(np.int64)
        found = code_in_slot.take(slots)
        if not found.all():
            claimants = np.flatnonzero(found == 0)
            code_in_slot[slots[claimants]] = claimants
            winners = claimants[code_in_slot[slots[claimants]] == claimants]
            code_in_slot[slots[winners]] = np.arange(next_code, next_code + len(winners))
            labels[next_code : next_code + len(winners)] = block[winners]
            next_code += len(winners)
            found = code_in_slot.take(slots)
        np.subtract(found, 1, out=codes[span])
        collided.append(span.start + np.flatnonzero(labels.take(found) != block))
    rest = np.concatenate(collided)
    more_labels, more_codes = np.unique(values[rest], return_inverse=True)
    codes[rest] = more_codes + (next_code - 1)
    return codes, np.concatenate([labels[1:next_code], more_labels])


def _renumber(codes: np.ndarray, order: Any) -> np.ndarray:
    """New codes, in which the old code `order[i]` is `i`."""
    ranks = np.empty(len(order), np.min_scalar_type(-len(order)))
    ranks[order] = np.arange(len(order))
    renumbered = np.empty(len(codes), ranks.dtype)
    for span in spans(len(codes), BLOCK_BYTES // 8):
        renumbered[span] = ranks.take(codes[span])
    return renumbered


def _number_objects(values: Objects, name: str) -> tuple[np.ndarray, np.ndarray]:
    """As `_number_array`, for Python objects. Labels are the same if they are equal: 1 and 1.0, not 1 and "1"."""
    code_of: dict[Any, int] = defaultdict(count().__next__)
    codes = np.empty(len(values), np.int32 if len(values) < 2**31 else np.int64)
    try:
        for span in spans(len(values), OBJECT_BLOCK):
            # One label more, since `itemgetter` gives a tuple only for two or more.
            codes[span] = _pack(itemgetter(*_block(values, span), values[0])(code_of))[:-1]
    except TypeError as error:
        raise TypeError(f"{name} must hold labels (numbers or strings) or clusters, not both: {error}") from None
    labels = list(code_of)
    types = set(map(type, labels))
    if not types <= {str, int}:
        labels = [label.item() if isinstance(label, np.number | np.bool_ | np.character) else label for label in labels]
        types = set(map(type, labels))
        for code, label in enumerate(labels):
            if isinstance(label, tuple | frozenset | range | slice) or hasattr(label, "__dlpack__"):
                raise TypeError(f"{name} must hold labels (numbers or strings) or clusters, not both")
            if _is_missing(label):
                raise _missing_label(name, int(np.argmax(codes == code)), label)
    keys = labels if len(types) == 1 else list(map(_mixed_order, labels))
    try:
        order = sorted(range(len(labels)), key=keys.__getitem__)
    except TypeError as error:
        raise TypeError(f"the labels of {name} have no order ({error}); use numbers or strings") from None
    return _renumber(codes, order), _label_array([labels[code] for code in order], types)


def _block(values: Objects, span: slice) -> Sequence[Any]:
    return values[span].tolist() if isinstance(values, np.ndarray) else values[span]


def _pack(integers: Sequence[Any]) -> np.ndarray:
    return np.frombuffer(struct.Struct(f"{len(integers)}q").pack(*integers), np.int64)


def is_integer(value: Any) -> bool:
    """Whether this is an integer, and not a boolean."""
    return type(value) is int or isinstance(value, np.integer)


def as_int64(values: Objects) -> np.ndarray | None:
    """Python integers as an array, or None if one is anything else: NumPy would round or truncate it."""
    integers = np.empty(len(values), np.int64)
    try:
        for span in spans(len(values), OBJECT_BLOCK):
            integers[span] = _pack(_block(values, span))
    except (struct.error, TypeError):
        return None
    return integers


def _is_missing(label: Any) -> bool:
    try:
        return bool(label is None or label != label or label in (math.inf, -math.inf))
    except TypeError:  # pandas.NA has no truth value
        return True


def _mixed_order(label: Any) -> tuple[str, Any]:
    """Numbers come first, then the other types by name."""
    return "" if isinstance(label, numbers.Number) else type(label).__name__, label


def _label_array(labels: list[Any], types: set[type]) -> np.ndarray:
    """The labels in a numeric dtype if one holds them as they are, and otherwise as objects."""
    if types in ({int}, {float}, {bool}):
        typed = np.array(labels)
        if types == {float} or typed.dtype.kind != "f":
            return typed
    return np.fromiter(labels, object, len(labels))
