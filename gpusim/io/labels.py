"""Label files: one label to a line, a column of a table, or .npy."""

import os
import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from ..runtime.limits import require_memory
from .arrays import NPY_MAGIC, read_array
from .cells import SPREADSHEET_ERROR
from .columns import Column, all_differ
from .label_layout import Doubt, Keys, LabelLayout, label_layout
from .source import FileFormatError, PathLike, Source, format_suffix
from .tables import Stated, TextTable

NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][+-]?[0-9]{1,2})?")
# What pandas, R, databases and spreadsheets write where there is no value.
EXACTLY_MISSING = re.compile(rf"|N/?A|n/a|<NA>|NaN|nan|null|NULL|{SPREADSHEET_ERROR}")
MISSING = re.compile(EXACTLY_MISSING.pattern, re.IGNORECASE)
TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
CELL_BYTES = 100  # what Python takes to hold a short cell and its line's number
FEW_LABELS = 8  # so few may all differ by chance


class Labels(NamedTuple):
    """One file's labels."""

    path: str
    values: np.ndarray
    ids: list[str] | None = None
    lines: np.ndarray | None = None  # of the items
    row_numbers: list[str] | None = (
        None  # a data frame's row numbers, which are ids only if the other file has the same
    )
    keys: tuple[list[str], ...] = ()  # other columns that tell the rows apart
    doubt: Doubt = Doubt.NONE
    account: str | None = None  # what was taken, if there was a choice

    def without_first(self) -> "Labels":
        """The other reading, in which the first item is a header."""
        assert self.lines is not None
        return self._replace(
            values=_values(list(map(str, self.values[1:]))),
            ids=self.ids and self.ids[1:],
            lines=self.lines[1:],
            keys=tuple(cells[1:] for cells in self.keys),
            doubt=Doubt.NONE,
            account=f"header on line {self.lines[0]}",
        )


def as_label(text: str) -> int | str:
    """A whole number however it is spelled, or else the text: 1.1 and 1.10 may be two branches of a tree."""
    if NUMBER.fullmatch(text) and (number := Decimal(text)).adjusted() < 18 and number == int(number):
        return int(number)
    return text


def _values(texts: list[str]) -> np.ndarray:
    labels = {text: as_label(text) for text in set(texts)}
    are_numbers = all(isinstance(label, int) for label in labels.values())
    return np.fromiter(map(labels.__getitem__, texts), np.int64 if are_numbers else object, len(texts))


def _read_npy(path: Source) -> np.ndarray:
    array = read_array(path)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 2 and array.shape[0] == 1:
        array = array[0]
    if not array.ndim or not array.size or array.dtype.kind not in "biufUS":
        cause = f"labels must be a vector or an image of numbers or strings, not {array.dtype} of shape {array.shape}"
        raise FileFormatError(path, None, cause)
    if array.dtype.kind in "US":
        return _values(
            (np.char.decode(array, "latin-1") if array.dtype.kind == "S" else array).ravel().tolist()
        ).reshape(array.shape)
    if array.dtype.kind == "f" and len(missing := np.flatnonzero(~np.isfinite(array))):
        raise FileFormatError(path, None, f"label {missing[0]} is missing ({array.flat[missing[0]]}); fill it in")
    return array


def _refuse_missing(path: PathLike, lines: list[int], texts: list[str], allowed: list[str], exact: bool) -> None:
    for text in filter((EXACTLY_MISSING if exact else MISSING).fullmatch, dict.fromkeys(texts)):
        if text not in allowed:
            is_word = not EXACTLY_MISSING.fullmatch(text)
            cause = (
                f"the label is missing ({text!r}); fill it in, delete the line if it is a title or a note, "
                f"{'keep it with --exact-labels, ' * is_word}or count such items as noise with --noise {text!r}"
            )
            raise FileFormatError(path, lines[texts.index(text)], cause)


def _refuse_unrepeated(path: PathLike, line: int, values: np.ndarray, found: LabelLayout) -> None:
    """Labels repeat. Text that never does is more likely ids, scores, or lines that were not split."""
    if values.dtype != object or len(values) < 2 or not all_differ(values[:1000].tolist()):
        return
    has_ids = Keys.IDS in found.keys or Keys.INDEX in found.keys
    odd = re.compile(r"[^\w-]" if len(values) > 3 else r"[^\w.-]")
    are_odd = len(values) > FEW_LABELS or any(map(odd.search, map(str, values)))
    is_suspect = (found.layout.width > 1 and not has_ids) or (are_odd and not found.label_is_named)
    if is_suspect and all_differ(values.tolist()):
        at = found.layout.columns[0] + 1
        cause = (
            f"no label occurs twice, from {str(values[0])[:60]!r} on; check --separator and --label-column, "
            f"or pass --label-column {at} if each item is a cluster of its own"
        )
        raise FileFormatError(path, line, cause)


def _refuse_look_alikes(path: PathLike, lines: list[int], texts: list[str]) -> None:
    """'Kinase' beside 'kinase' may be a slip or a second cluster, and only the user knows."""
    first_spelling: dict[str, str] = {}
    for text in dict.fromkeys(texts):
        plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        plain = (plain if plain.isprintable() else "".join(filter(str.isprintable, plain))).strip('"').rstrip(".")
        other = first_spelling.setdefault(plain.lstrip("0") if plain.isdigit() else plain, text)
        if other is not text and as_label(other) != as_label(text):
            cause = (
                f"the label {text!r} is nearly {other!r} of line {lines[texts.index(other)]}; spell them "
                "alike, or pass --exact-labels if they are different clusters"
            )
            raise FileFormatError(path, lines[texts.index(text)], cause)


def _composed(cells: list[str]) -> list[str]:
    """macOS stores an accent apart from its letter, and the two spellings must match."""
    return cells if "".join(cells).isascii() else [unicodedata.normalize("NFC", cell) for cell in cells]


def _read_columns(table: TextTable, found: LabelLayout) -> tuple[list[int], list[list[str]]]:
    lines, columns = list[int](), [list[str]() for _ in found.layout.columns]
    for block in table.blocks(found.layout):
        if block.share and not lines:
            n_cells = len(block.lines) * len(columns) / block.share
            require_memory(int(CELL_BYTES * n_cells), str(table.source), "Save the labels as .npy.")
        lines += block.lines
        for column, cells in zip(columns, block.columns, strict=True):
            column += _composed(cells)
    return lines, columns


def read_labels(
    path: PathLike,
    *,
    label_column: Column | None = None,
    id_column: Column | None = None,
    separator: str | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    noise: str | None = None,
    ignore: str | None = None,
    exact: bool = False,
) -> Labels:
    """The labels of a file, with their ids if it has any. `noise` and `ignore` may be words for a missing value."""
    source, plain = Source(path, encoding), [label for label in (noise, ignore) if label is not None]
    if format_suffix(source) == ".npy" or source.peek().startswith(NPY_MAGIC):
        return Labels(os.fspath(source), _read_npy(source))
    with TextTable(source, Stated(separator, header, quotes)) as table:
        found = label_layout(table, label_column, id_column, plain)
        lines, (texts, *keys) = _read_columns(table, found)
    if not texts:
        raise FileFormatError(source, None, "the file holds a header and no labels")
    _refuse_missing(source, lines, texts, plain, exact)
    if not exact:
        _refuse_look_alikes(source, lines, texts)
    values = _values(texts)
    if label_column is None:
        _refuse_unrepeated(source, lines[0], values, found)
    by_kind = dict(zip(found.keys, keys, strict=True))
    ids, numbers = by_kind.get(Keys.IDS), by_kind.get(Keys.INDEX)
    if numbers and not (numbers[0] in ("0", "1") and numbers == _counting(int(numbers[0]), len(numbers))):
        ids, numbers = ids or numbers, None
    if ids and TOTAL.fullmatch(ids[-1]) and id_column is None:
        cause = f"{ids[-1]!r} looks like a row of totals; delete it, or name the ids with --id-column to keep it"
        raise FileFormatError(source, lines[-1], cause)
    if ids and not all(ids):
        raise FileFormatError(source, lines[ids.index("")], "the id is missing; fill it in, or pass --id-column none")
    unsure = tuple(cells for kind, cells in zip(found.keys, keys, strict=True) if kind is Keys.UNSURE)
    return Labels(os.fspath(source), values, ids, np.array(lines), numbers, unsure, found.doubt, found.account)


def _counting(first: int, count: int) -> list[str]:
    return list(map(str, range(first, first + count)))
