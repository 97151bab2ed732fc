"""Columns: numbers or text that travel with a container's rows. They stay on the host, wherever the rows live."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Integral, Number
from typing import Any, NoReturn

import numpy as np

from .. import backend
from . import frames
from .ids import Ids

TEXT, WHOLE, REAL = np.dtype(object), np.dtype(np.int64), np.dtype(np.float64)
SMILES = "smiles"  # the column of each molecule's SMILES, whatever its file calls them
EXACT_DIGITS, EXACT_WHOLE = 15, 2**53  # float64 holds any number of so many digits, and whole ones up to this
SAMPLED_CELLS = 200
_MAY_HAVE_THOUSANDS = re.compile(r"0|-?[1-9]\d{0,2}(\.\d{3})?")  # as in 30, 5 and 1.200
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d{0,99})(\.\d*)?|(\.\d+))([eE][+-]?\d{1,3})?", re.ASCII)


class LazyColumn(ABC):
    """A column that becomes an array only when it is asked for."""

    dtype: np.dtype

    @abstractmethod
    def __getitem__(self, rows: slice | np.ndarray) -> "Column":
        """Some rows: a slice, or row numbers that are in range and not negative."""

    @abstractmethod
    def read(self) -> np.ndarray: ...


Column = np.ndarray | LazyColumn


def text_column(texts: Sequence[str]) -> np.ndarray:
    """Texts as an array, in which rows can be looked up without copying any text."""
    return np.fromiter(texts, object, len(texts))


def number_types(cell: str) -> set[np.dtype]:
    """Those of int64 and float64 that hold a cell unchanged. Neither holds 007, and only NaN stands for nothing."""
    if not (found := _NUMBER.fullmatch(cell)):
        return set() if cell else {REAL}
    if not found.lastindex:
        return {dtype for dtype, most in ((WHOLE, 2**63 - 1), (REAL, EXACT_WHOLE)) if abs(int(cell)) <= most}
    if len(cell) <= EXACT_DIGITS and not found[3]:
        return {REAL}
    from decimal import Decimal

    written = Decimal(cell)
    last_place = Decimal(1).scaleb(int(written.as_tuple().exponent))
    return {REAL} if 2 * abs(Decimal(float(cell)) - written) <= last_place else set()


class Cells(LazyColumn):
    """A column in a piece of a text file. It keeps its text, since a later piece may show that it is not numeric."""

    def __init__(self, texts: np.ndarray, types: set[np.dtype]) -> None:
        self.texts, self.types = texts, types
        self.dtype = WHOLE if WHOLE in types else REAL if REAL in types else TEXT

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Cells":
        types = {WHOLE, REAL}
        for cell in set(texts):
            if not (types := types & number_types(cell)):
                break
        return cls(text_column(texts), types)

    @classmethod
    def concatenate(cls, parts: list["Cells"]) -> "Cells":
        return cls(np.concatenate([part.texts for part in parts]), set.intersection(*(part.types for part in parts)))

    def __getitem__(self, rows: slice | np.ndarray) -> "Cells":
        return Cells(self.texts[rows], self.types)

    def read(self) -> np.ndarray:
        if self.dtype == TEXT:
            return self.texts
        numbers = map(int, self.texts) if self.dtype == WHOLE else (float(cell or "nan") for cell in self.texts)
        return np.fromiter(numbers, self.dtype, len(self.texts))

    def surprises(self) -> Iterator[str]:
        """What a user may not expect of the column's type, each as the end of a sentence about it."""
        sample = list(islice(filter(None, self.texts), SAMPLED_CELLS))
        if self.dtype == TEXT:
            if 2 * sum(map(bool, map(number_types, sample))) > len(sample) and (odd := first_text(self.texts)):
                yield f"is text, since it holds {odd!r:.60} among its numbers"
            return
        pointed = [cell for cell in sample if "." in cell]
        if 0 < len(pointed) < len(sample) and all(map(_MAY_HAVE_THOUSANDS.fullmatch, sample)):
            yield f"is read with decimal points, so {pointed[0]!r} is {float(pointed[0]):g}"


def first_text(cells: Iterable[str]) -> str | None:
    """The first cell that is neither a number nor empty."""
    return next((cell for cell in cells if not number_types(cell)), None)


def as_type(name: str, column: Column, dtype: np.dtype) -> np.ndarray:
    """A part of a column, as an array of the type that the whole has."""
    if isinstance(column, Cells) and dtype == TEXT:
        return column.texts
    values = column.read() if isinstance(column, LazyColumn) else column
    may_round = values.dtype.kind in "iu" and dtype.kind == "f"
    if may_round and max(-int(values.min(initial=0)), int(values.max(initial=0))) > EXACT_WHOLE:
        cause = "has fractions in one part, and in another whole numbers too long for them"
        raise ValueError(f"the column {name!r} {cause}")
    return values.astype(dtype, copy=False)


def _joined(name: str, parts: list[Column]) -> Column:
    cells = [part for part in parts if isinstance(part, Cells)]
    if len(cells) == len(parts):
        return Cells.concatenate(cells)
    dtype = np.result_type(*{part.dtype for part in parts})
    if dtype == TEXT and any(part.dtype != TEXT and not isinstance(part, Cells) for part in parts):
        raise ValueError(f"the column {name!r} holds numbers in one part and text in another; make both the same")
    return np.concatenate([as_type(name, part, dtype) for part in parts])


class UnknownColumnError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would put it in quotation marks


class Columns(Mapping[str, np.ndarray]):
    """Each column's name, and its read-only array: of numbers, or of `str` objects."""

    def __init__(self, stored: Mapping[str, Column]) -> None:
        self.stored = dict(stored)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.stored:
            raise UnknownColumnError(f"no column is named {name!r}; the rows have {self.listing()}")
        if isinstance(values := self.stored[name], LazyColumn):
            column, values = values, values.read()
            if not isinstance(column, Cells):
                self.stored[name] = values
        values.flags.writeable = False
        return values

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return set(self) == set(other) and all(
            np.array_equal(values, other[name], equal_nan=TEXT not in (values.dtype, np.asarray(other[name]).dtype))
            for name, values in self.items()
        )

    def __repr__(self) -> str:
        return f"<Columns: {', '.join(self.types()) or 'none'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Columns, (self.in_memory().stored,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        """Without this, pandas would make a frame of the names."""
        raise TypeError("for a frame, pass dict(rows.columns); for an array, take one column by its name")

    def types(self) -> list[str]:
        """Each name with its type, for people to read."""
        return [f"{name} ({type_name(column.dtype)})" for name, column in self.stored.items()]

    def listing(self) -> str:
        return ", ".join(map(repr, self)) or "no columns"

    def take(self, rows: slice | np.ndarray) -> "Columns":
        """The columns of some rows. What was not read yet still is not."""
        return Columns({name: column[rows] for name, column in self.stored.items()}) if self.stored else self

    def in_memory(self) -> "Columns":
        """The same columns, with nothing left to read from a file."""
        return Columns({name: cells if isinstance(cells, Cells) else self[name] for name, cells in self.stored.items()})

    @classmethod
    def concatenate(cls, parts: Sequence["Columns"]) -> "Columns":
        first = parts[0]
        for part in parts:
            if part.stored.keys() != first.stored.keys():
                raise ValueError(
                    f"the parts' columns differ: one has {first.listing()}, and another has {part.listing()}; "
                    "keep the same in each"
                )
        return cls({name: _joined(name, [part.stored[name] for part in parts]) for name in first}) if first else first

    def updated(self, given: Any, n_rows: int, ids: Ids) -> "Columns":
        """These columns with a user's mapping or frame, in which None drops a column."""
        stored = dict(self.stored)
        for name, values in _named(given):
            if values is not None:
                refuse_other_order(values, ids, f"the column {name!r}")
                stored[name] = _own_column(values, f"the column {name!r}", n_rows)
            elif stored.pop(name, None) is None:
                self[name]  # raises the error
        return Columns(stored)


NO_COLUMNS = Columns({})


def type_name(dtype: np.dtype) -> str:
    return "text" if dtype == TEXT else dtype.name


def after(table: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """A table, and then some columns. One whose name is taken gets "_1"."""
    result = dict(table)
    for name, values in columns.items():
        while name in result:
            name += "_1"
        result[name] = values
    return result


def _named(given: Any) -> list[tuple[str, Any]]:
    if isinstance(given, Columns):
        return list(given.items())
    pairs = list(given.items()) if isinstance(given, Mapping) else frames.named_columns(given)
    if pairs is None:
        raise TypeError(
            f"columns must be a mapping from names to values, or a data frame, not a {type(given).__name__}"
        )
    names = [name for name, _ in pairs]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be a string, not {name!r}")
        if names.count(name) > 1:
            raise ValueError(f"{names.count(name)} columns are named {name!r}; rename all but one")
    return pairs


def refuse_other_order(values: Any, ids: Ids, role: str) -> None:
    """Values pair with rows by position, which is not what a pandas index of the same ids in another order says."""
    is_series = isinstance(values, getattr(sys.modules.get("pandas"), "Series", ()))
    if not (is_series and ids and isinstance(ids[0], Hashable) and ids[0] in values.index):  # with no pass over the ids
        return
    if (keys := values.index.tolist()) != (names := list(ids)) and set(keys) == set(names):
        raise ValueError(
            f"the index of {role} has the rows' ids in another order; pass frame.loc[list(rows.ids)] "
            "to pair them by id, or its .to_numpy() to pair them by position"
        )


def _own_column(given: Any, role: str, n_rows: int) -> np.ndarray:
    """A copy of a user's values, as numbers with NaN for those missing, or as text with ""."""
    column = frames.series(given)
    has_gaps = column is not None and column.dtype.is_integer() and column.null_count()  # NumPy would round long ones
    values = column.to_list() if column is not None and has_gaps else frames.to_numpy(given)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not hasattr(values, "__iter__"):
        raise TypeError(f"{role} must have one value for each row, but is a {type(given).__name__}")
    if not hasattr(values, "dtype"):
        values = np.fromiter(values, object)  # NumPy alone would turn numbers among text into text
    elif not isinstance(values, np.ndarray):
        values = backend.to_host(backend.as_array(values, role))
    if values.shape != (n_rows,):
        size = f"{len(values)} entries" if values.ndim == 1 else f"shape {values.shape}"
        raise ValueError(f"{role} has {size} for {n_rows} rows")
    if values.dtype.kind in "biuf":
        return np.array(values, values.dtype.newbyteorder("=") if values.itemsize <= 8 else REAL)
    if values.dtype.kind not in "OUT":
        raise TypeError(f"{role} must hold numbers or text, not {values.dtype}; convert it with .astype(str)")
    return _from_objects(values.tolist(), role)


def _from_objects(values: list[Any], role: str) -> np.ndarray:
    if set(map(type, values)) <= {str}:
        return text_column(values)
    present = [value for value in values if not frames.is_missing(value)]
    types = set(map(type, present))
    if present and all(issubclass(kind, str) for kind in types):
        return text_column([str(value) if isinstance(value, str) else "" for value in values])
    if not all(issubclass(kind, Number | np.bool_) and not issubclass(kind, complex) for kind in types):
        names = " and ".join(sorted(kind.__name__ for kind in types))
        raise TypeError(f"{role} must hold either numbers or text, not {names}; convert its values with str")
    dtype: np.dtype = REAL
    if len(present) == len(values) and all(issubclass(kind, Integral | np.bool_) for kind in types):
        dtype = np.dtype(bool) if types <= {bool, np.bool_} else WHOLE
    most = EXACT_WHOLE if dtype == REAL else 2**63 - 1
    if too_long := [value for value in present if isinstance(value, Integral) and abs(int(value)) > most]:
        raise ValueError(f"{role} holds {too_long[0]}, which is too long for {dtype}; convert its values with str")
    return np.array([np.nan if frames.is_missing(value) else value for value in values], dtype)
