"""Numbering the distinct labels of a vector in sorted order, without sorting the vector."""

import math
import numbers
import struct
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from operator import itemgetter
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime.threads import spans

Objects = Sequence[Any] | np.ndarray

OBJECT_BLOCK = 4096
BLOCK_BYTES = 1 << 18  # stays in cache between the passes over it
FEW_ITEMS = 512  # sorting these is quicker than hashing them
GOLDEN_RATIO = 0x9E3779B97F4A7C15  # 2**64 / φ, the multiplier of Fibonacci hashing


def missing_label(name: str, position: int, label: object) -> ValueError:
    return ValueError(
        f"{name} has a missing or infinite label ({label}) at position {position}; "
        "drop such items, or give them a label and pass it as ignore= or noise="
    )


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
    next_code, turned_away = 1, []
    for span in spans(len(values), BLOCK_BYTES // values.itemsize):
        block = values[span]
        slots = (_hashes(block) >> np.uint64(64 - bits)).view(np.int64)
        found = code_in_slot.take(slots)
        if not found.all():
            claims = np.flatnonzero(found == 0)
            code_in_slot[slots[claims]] = claims
            winners = claims[code_in_slot[slots[claims]] == claims]
            code_in_slot[slots[winners]] = np.arange(next_code, next_code + len(winners))
            labels[next_code : next_code + len(winners)] = block[winners]
            next_code += len(winners)
            found = code_in_slot.take(slots)
        np.subtract(found, 1, out=codes[span])
        turned_away.append(span.start + np.flatnonzero(labels.take(found) != block))
    rest = np.concatenate(turned_away)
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


def number_array(values: Array) -> tuple[Array, np.ndarray]:
    """Each item's code, and the sorted distinct labels on the host, for an array of a fixed-width dtype."""
    if backend.on_device(values) or len(values) <= FEW_ITEMS or values.dtype.kind not in "iufSU":
        labels, codes = backend.namespace(values).unique(values, return_inverse=True)
        return codes, backend.to_host(labels)
    codes, labels = _number_by_hash(values)
    order = np.argsort(labels)
    return _renumber(codes, order), labels[order]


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


def number_objects(values: Objects, name: str) -> tuple[np.ndarray, np.ndarray]:
    """As `number_array`, for Python objects. Labels are the same if they are equal: 1 and 1.0, not 1 and "1"."""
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
                raise missing_label(name, int(np.argmax(codes == code)), label)
    keys = labels if len(types) == 1 else list(map(_mixed_order, labels))
    try:
        order = sorted(range(len(labels)), key=keys.__getitem__)
    except TypeError as error:
        raise TypeError(f"the labels of {name} have no order ({error}); use numbers or strings") from None
    return _renumber(codes, order), _label_array([labels[code] for code in order], types)
