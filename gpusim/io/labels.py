"""Label files: reading one, and pairing the items of two, by id if both have ids and otherwise by row."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, product, repeat
from typing import NamedTuple

import numpy as np

from ..runtime.limits import require_memory
from .columns import all_differ, listing
from .label_layout import Doubt, Keys, LabelLayout, label_layout
from .source import NPY_MAGIC, FileFormatError, PathLike, Source, format_suffix, read_array
from .tables import SPREADSHEET_ERROR, Column, TableOptions, TextTable

NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][+-]?[0-9]{1,2})?")
# What pandas, R, databases and spreadsheets write where there is no value.
NO_VALUE = re.compile(rf"|N/?A|n/a|<NA>|NaN|nan|null|NULL|{SPREADSHEET_ERROR}")
NO_VALUE_IN_ANY_CASE = re.compile(NO_VALUE.pattern, re.IGNORECASE)
TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
CELL_BYTES = 100  # what Python takes to hold a short cell and its line's number
FEW_LABELS = 8  # so few may all differ by chance


class Labels(NamedTuple):
    """One file's labels."""

    path: str
    values: np.ndarray
    ids: list[str] | None = None
    lines: np.ndarray = np.empty(0, np.int64)  # of the items, in a text file
    row_numbers: list[str] | None = None  # a data frame's; they are ids only if the other file has the same
    keys: tuple[list[str], ...] = ()  # other columns that tell the rows apart
    doubt: Doubt = Doubt.NONE
    note: str | None = None  # which columns were taken, if there was a choice

    def without_first(self) -> "Labels":
        """The other reading, in which the first item is a header."""
        texts = list(map(str, self.values[1:]))
        return self._replace(
            values=_values(texts, set(texts)),
            ids=self.ids and self.ids[1:],
            lines=self.lines[1:],
            keys=tuple(cells[1:] for cells in self.keys),
            doubt=Doubt.NONE,
            note=f"header on line {self.lines[0]}",
        )


def as_label(text: str) -> int | str:
    """A whole number however it is spelled, or else the text: 1.1 and 1.10 may be two branches of a tree."""
    if NUMBER.fullmatch(text) and (number := Decimal(text)).adjusted() < 18 and number == int(number):
        return int(number)
    return text


def _values(texts: list[str], distinct: Iterable[str]) -> np.ndarray:
    labels = {text: as_label(text) for text in distinct}
    are_numbers = all(isinstance(label, int) for label in labels.values())
    return np.fromiter(map(labels.__getitem__, texts), np.int64 if are_numbers else object, len(texts))


def _read_npy(path: Source) -> np.ndarray:
    array = read_array(path)
    if array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    if not array.ndim or not array.size or array.dtype.kind not in "biufUS":
        cause = f"labels must be a vector or an image of numbers or strings, not {array.dtype} of shape {array.shape}"
        raise FileFormatError(path, None, cause)
    if array.dtype.kind in "US":
        texts = (np.char.decode(array, "latin-1") if array.dtype.kind == "S" else array).ravel().tolist()
        return _values(texts, set(texts)).reshape(array.shape)
    if array.dtype.kind == "f" and len(missing := np.flatnonzero(~np.isfinite(array))):
        raise FileFormatError(path, None, f"label {missing[0]} is missing ({array.flat[missing[0]]}); fill it in")
    return array


def _find_missing(labels: Iterable[str], allowed: list[str], exact: bool) -> Iterator[tuple[str, str]]:
    """Each label that stands for no value, with the cause of its error."""
    for text in filter((NO_VALUE if exact else NO_VALUE_IN_ANY_CASE).fullmatch, labels):
        if text not in allowed:
            keep = "" if NO_VALUE.fullmatch(text) else "keep it with --exact-labels, "
            advice = f"delete the line if it is a title or a note, {keep}or count such items as noise with --noise"
            yield text, f"the label is missing ({text!r}); fill it in, {advice} {text!r}"


def _find_look_alikes(labels: Iterable[str], line_of: Callable[[str], int]) -> Iterator[tuple[str, str]]:
    """The same for 'kinase' after 'Kinase', which may be a slip or a second cluster: only the user knows."""
    first_spelling: dict[str, str] = {}
    for text in labels:
        plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        plain = (plain if plain.isprintable() else "".join(filter(str.isprintable, plain))).strip('"').rstrip(".")
        other = first_spelling.setdefault(plain.lstrip("0") if plain.isdigit() else plain, text)
        if other is not text and as_label(other) != as_label(text):
            advice = "spell them alike, or pass --exact-labels if they are different clusters"
            yield text, f"the label {text!r} is nearly {other!r} of line {line_of(other)}; {advice}"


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


def _composed(cells: list[str]) -> list[str]:
    """macOS stores an accent apart from its letter, and the two spellings must match."""
    return cells if "".join(cells).isascii() else [unicodedata.normalize("NFC", cell) for cell in cells]


def _read_columns(table: TextTable, found: LabelLayout) -> tuple[np.ndarray, list[list[str]]]:
    lines, columns = [np.empty(0, np.int64)], [list[str]() for _ in found.layout.columns]
    for block in table.blocks(found.layout):
        if block.share and not columns[0]:
            n_cells = len(block.lines) * len(columns) / block.share
            require_memory(int(CELL_BYTES * n_cells), str(table.source), "Save the labels as .npy.")
        lines.append(block.lines)
        for column, cells in zip(columns, block.columns, strict=True):
            column += _composed(cells)
    return np.concatenate(lines), columns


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
    with TextTable(source, TableOptions(separator, header, quotes, label_column, id_column)) as table:
        found = label_layout(table, plain)
        lines, (texts, *keys) = _read_columns(table, found)
    if not texts:
        raise FileFormatError(source, None, "the file holds a header and no labels")

    def line_of(label: str) -> int:
        return lines[texts.index(label)]

    distinct = dict.fromkeys(texts)
    look_alikes = () if exact else _find_look_alikes(distinct, line_of)
    for label, cause in chain(_find_missing(distinct, plain, exact), look_alikes):
        raise FileFormatError(source, line_of(label), cause)
    values = _values(texts, distinct)
    if label_column is None:
        _refuse_unrepeated(source, lines[0], values, found)
    by_kind = dict(zip(found.keys, keys, strict=True))
    ids, numbers = by_kind.get(Keys.IDS), by_kind.get(Keys.INDEX)
    if numbers and numbers != list(map(str, range(first := int(numbers[0] == "1"), first + len(numbers)))):
        ids, numbers = ids or numbers, None  # an index that does not just count the rows
    if ids and TOTAL.fullmatch(ids[-1]) and id_column is None:
        cause = f"{ids[-1]!r} looks like a row of totals; delete it, or name the ids with --id-column to keep it"
        raise FileFormatError(source, lines[-1], cause)
    if ids and not all(ids):
        raise FileFormatError(source, lines[ids.index("")], "the id is missing; fill it in, or pass --id-column none")
    unsure = tuple(cells for kind, cells in zip(found.keys, keys, strict=True) if kind is Keys.UNSURE)
    # An item that is ignored is gone under either reading.
    is_dropped = found.doubt == Doubt.ZERO and ignore is not None and as_label(ignore) == values[0]
    doubt = Doubt.NONE if is_dropped else found.doubt
    return Labels(os.fspath(source), values, ids, lines, numbers, unsure, doubt, found.note)


def _could_pair(a: Labels, b: Labels) -> bool:
    return len(a.values) == len(b.values) and (a.ids is None or b.ids is None or set(a.ids) == set(b.ids))


def _is_likely_header(labels: Labels) -> bool:
    """Whether the first row is a word above numbers, or else odd and set apart by an empty line, as a title is."""
    return labels.doubt == Doubt.MUCH or (labels.doubt == Doubt.SOME and 0 in _gaps(labels))


def _starts_with_lone_word(values: np.ndarray) -> bool:
    return isinstance(values[0], str) and values[0] not in values[1:]


def _zeros_may_be_headers(a: Labels, b: Labels) -> bool:
    """Whether both files start with 0, which is pandas' name for a column and also most clusterings' first label.

    Files of one length pair up either way. Otherwise one may just lack a line, unless the 0 is unlike the labels.
    """
    if not a.doubt == b.doubt == Doubt.ZERO:
        return False
    lone = [side.values[1:] for side in (a, b) if 0 not in side.values[1:]]
    stands_out = len(lone) == 2 or any(all(isinstance(label, str) for label in rest) for rest in lone)
    return stands_out or len(a.values) == len(b.values)


def _is_clear(a: Labels, b: Labels, are_both_odd: bool) -> bool:
    """Whether equal lengths are evidence enough. They may be chance, as with a title in one and a header in each."""
    if _is_likely_header(a) or _is_likely_header(b):
        return False
    return not (are_both_odd and all(_starts_with_lone_word(side.values) for side in (a, b)))


def settle_headers(a: Labels, b: Labels) -> tuple[Labels, Labels]:
    """The files, with each first row that may be a header read in the one way that pairs their items."""
    if max(a.doubt, b.doubt) < Doubt.SOME and not _zeros_may_be_headers(a, b):
        return a, b
    readings = [[side, side.without_first()] if side.doubt and 0 not in _gaps(side) else [side] for side in (a, b)]
    fitting = [pair for pair in product(*readings) if _could_pair(*pair)]
    if not fitting:
        return a, b
    first, second = fitting[0]
    are_both_odd = min(a.doubt, b.doubt) >= Doubt.SOME
    if len(fitting) == 1 and ((a.ids and b.ids) or _is_clear(first, second, are_both_odd)):
        return first, second
    side = max(a, b, key=lambda side: side.doubt)
    cause = f"{str(side.values[0])[:60]!r} may be a header or a label; pass --header or --no-header"
    if side.doubt == Doubt.ZERO:
        cause += " (pandas heads unnamed columns with 0, 1 and so on; a plain list takes --no-header)"
    raise FileFormatError(side.path, side.lines[0], cause)


def _refuse_repeats(labels: Labels) -> None:
    if labels.ids is not None and not all_differ(labels.ids):
        repeated = listing([name for name, count in Counter(labels.ids).items() if count > 1])
        cause = (
            f"ids repeat, so rows cannot be matched: {repeated}; choose with --id-column and --label-column (with no "
            "header, the id comes first), or match by row with --id-column none"
        )
        raise FileFormatError(labels.path, None, cause)


def _lone_ids(labels: Labels, other: Labels) -> Iterator[str]:
    known = set(other.ids or ())
    if lone := [name for name in labels.ids or () if name not in known]:
        yield f"only {labels.path} has {listing(lone)}"


def _order(ids: list[str], other: list[str]) -> np.ndarray | None:
    """Where each of `ids` is in `other`, if the two hold the same ids once each."""
    row_of_id = dict(zip(other, range(len(other)), strict=True))
    order = np.fromiter(map(row_of_id.get, ids, repeat(-1)), np.int64, len(ids))
    return order if np.array_equal(np.sort(order), np.arange(len(other))) else None


def _refuse_other_order(a: Labels, b: Labels) -> None:
    """Rows are about to be paired in order, so no column of the one file may be the other's in another order."""
    for ours, theirs in product(*([*side.keys, side.ids] for side in (a, b))):
        if ours and theirs and ours != theirs and ours[0] in theirs and sorted(ours) == sorted(theirs):
            cause = (
                f"its column of {listing(ours, 3)} is in another order in {b.path}; "
                "match by it with --id-column, or by row with --id-column none"
            )
            raise FileFormatError(a.path, None, cause)


def _gaps(labels: Labels) -> list[int]:
    """The items that a skipped line precedes, in a file without ids."""
    if labels.ids or labels.row_numbers or labels.keys:
        return []
    return np.flatnonzero(np.diff(labels.lines) > 1).tolist()


def align(a: Labels, b: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The two files' labels, item by item."""
    if max(a.values.ndim, b.values.ndim) > 1 and a.values.shape != b.values.shape:
        raise ValueError(f"{a.path} has shape {a.values.shape} and {b.path} has {b.values.shape}; they must be equal")
    ids, other_ids = a.ids or a.row_numbers, b.ids or b.row_numbers
    if ids and other_ids and ids != other_ids and (order := _order(ids, other_ids)) is not None:
        return a.values, b.values[order]
    if a.ids is None or b.ids is None:
        _refuse_other_order(a, b)
    _refuse_repeats(a)
    if a.ids != b.ids:
        _refuse_repeats(b)
        if a.ids is not None and b.ids is not None:
            differences = ", and ".join([*_lone_ids(a, b), *_lone_ids(b, a)])
            advice = "--id-column none matches by row"
            raise ValueError(f"the two files must have the same ids, but {differences}; {advice}")
    gaps = _gaps(a), _gaps(b)
    hint = "; an empty line is skipped, so it may stand for a missing label" if any(gaps) else ""
    if (excess := abs(len(a.values) - len(b.values))) > 0:
        hint += "; if one starts with a header, pass --header and --no-header, for A then B" * (excess == 1)
        raise ValueError(f"{a.path} has {len(a.values):,} labels and {b.path} has {len(b.values):,}{hint}")
    if all(gaps) and gaps[0] != gaps[1]:
        raise ValueError(f"{a.path} and {b.path} have empty lines in different places{hint}")
    return a.values.ravel(), b.values.ravel()
