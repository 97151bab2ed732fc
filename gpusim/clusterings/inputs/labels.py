"""A label vector as integer codes. Integer labels are their own codes, so most input is never copied."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ... import backend, frames
from ...backend import Array, MaybeNone
from ...runtime.threads import run_tasks, spans
from ..loops import ITEMS_PER_STEP
from .distinct import as_int64, is_integer, missing_label, number_array, number_objects

Label = Hashable  # a number or a string, as a rule

SAMPLE_SIZE = 1024  # the items that a range is guessed from
SHORT_RANGE = 64
SPARE_CODES = 1 << 12  # a range may exceed the item count by this much before its labels are hashed


class Codes(NamedTuple):
    """One clustering: each item's value lies in `range(low, low + width)`, in the order of the labels."""

    values: Array
    low: int
    width: int
    labels: np.ndarray  # the label of each value from `low` up. If empty, each value is its own label, of this dtype
    guessed: bool = False  # the range comes from a sample, and some values may lie outside it
    sizes: Array | MaybeNone = None  # the items with each value, once `compacted`
    listed: bool = False  # from a list of clusters: empty ones count, and the last value means "in none"

    def labels_at(self, positions: np.ndarray) -> np.ndarray:
        """The labels of the values `low + positions`."""
        if not len(self.labels):
            return (positions + self.low).astype(self.labels.dtype)
        return self.labels[positions]

    def with_range(self, low: int, high: int) -> "Codes":
        """These codes with their true range in place of a guess."""
        return self._replace(low=low, width=high - low + 1, guessed=False) if self.guessed else self

    def _is_scattered(self) -> bool:
        return self.width > 2 * len(self.values) + SPARE_CODES

    def measured(self) -> "Codes":
        """These codes with a true range, renumbered if it would dwarf the items."""
        codes = self
        if self.guessed and not self._is_scattered():
            codes = self.with_range(int(self.values.min()), int(self.values.max()))
        if codes.listed or not codes._is_scattered():
            return codes
        values, present = number_array(codes.values)
        return _numbered(values, codes.labels_at(present.astype(np.int64) - codes.low))

    def compacted(self) -> "Codes":
        """These codes renumbered from 0 with no value unused, and with their sizes."""
        if self.sizes is not None:
            return self
        codes, xp = self.measured(), backend.namespace(self.values)
        steps = spans(len(codes.values), max(ITEMS_PER_STEP, codes.width // 4) if xp is np else len(codes.values))
        sizes = xp.zeros(codes.width, np.int64)
        for step in steps:
            sizes += count_values(codes.positions(step), codes.width)
        used, narrow = xp.flatnonzero(sizes), np.min_scalar_type(-codes.width - 1)
        ranks = (xp.cumsum(sizes > 0) - 1).astype(narrow) if len(used) < codes.width else None
        values = xp.empty(len(codes.values), narrow)

        def renumber(step: slice) -> None:
            values[step] = codes.positions(step) if ranks is None else ranks.take(codes.positions(step))

        run_tasks(renumber, steps)
        return Codes(values, 0, len(used), codes.labels_at(backend.to_host(used)), sizes=sizes[used])

    def narrowed(self) -> "Codes":
        """These codes with a true range, compacted unless that is too short for unused values to matter."""
        codes = self.measured()
        return codes if codes.width <= SHORT_RANGE else codes.compacted()

    def positions(self, items: slice = slice(None)) -> Array:
        """The values of these items, counted from `low`."""
        values = self.values[items].astype(np.int64, copy=False)
        return values - self.low if self.low else values


def count_values(values: Array, width: int) -> Array:
    """How often each of `range(width)` occurs."""
    xp = backend.namespace(values)
    return xp.bincount(values, minlength=width) if len(values) else xp.zeros(width, np.int64)


def _numbered(values: Array, labels: np.ndarray) -> Codes:
    return Codes(values, 0, len(labels), labels)


def _integers(values: Array, label_dtype: np.dtype) -> Codes:
    step = len(values) // SAMPLE_SIZE | 1  # odd, so that it seldom falls in step with a pattern
    sample = np.ascontiguousarray(backend.to_host(values[::step]))
    low, high = sample.item(sample.argmin()), sample.item(sample.argmax())  # a fifth of the time of min and max
    if step > 1:
        margin, limits = 1 + (high - low) // 32, np.iinfo(values.dtype)
        low, high = max(low - margin, limits.min), min(high + margin, limits.max)
    return Codes(values, low, high - low + 1, np.empty(0, label_dtype), guessed=step > 1)


def _floats(values: Array, name: str) -> Codes:
    low, high = float(values.min()), float(values.max())
    if -(2**31) < low <= high < 2**31 - 1:
        whole = values.astype(np.int16 if max(-low, high) < 2**15 - 1 else np.int32)
        if (whole == values).all():
            return Codes(whole, int(low), int(high) - int(low) + 1, np.empty(0, values.dtype))
    _refuse_missing(values, name)
    return _numbered(*number_array(values))


def _refuse_missing(values: Array, name: str) -> None:
    xp = backend.namespace(values)
    if len(missing := xp.flatnonzero(~xp.isfinite(values))):
        raise missing_label(name, int(missing[0]), values[int(missing[0])])


def _categorical(codes: np.ndarray, labels: np.ndarray, name: str) -> Codes:
    if codes.min() < 0:
        raise missing_label(name, int(codes.argmin()), "NaN")
    categories = encode(labels, f"{name}.categories").compacted()
    ranks = categories.values
    return _numbered(codes if (ranks[1:] > ranks[:-1]).all() else ranks.take(codes), categories.labels)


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
        return _numbered(*number_objects(values, name))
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
    return _numbered(*number_array(values))
