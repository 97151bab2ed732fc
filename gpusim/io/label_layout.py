"""Choosing the layout of a label file by its content: ids differ, labels repeat, and a header is unlike its column."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from .columns import (
    ID_NAMES,
    NO_COLUMN,
    NUMBER,
    Preview,
    all_differ,
    are_numbers,
    best_ranked,
    given_name,
    listing,
    name_ranks,
)
from .source import FileFormatError
from .tables import NO_SEPARATOR, SPACES, TableLayout, TextRow, TextTable

_NUMBERED = r"( ?(id|label|number|no|name|index))?"
LABEL_NAMES = (
    rf"(cluster|label)s?{_NUMBERED}",
    rf"(class|group|family|series|category|community|partition|assignment){_NUMBERED}",
)
INDEX_NAME = r"|unnamed 0|index"  # of the row names that pandas and R write
MOSTLY = 0.8
MAX_KEYS = 3  # of words and of numbers: a table may have thousands of measurements


class Doubt(IntEnum):
    """How much a first row that is read as an item looks like a header."""

    NONE = 0
    ZERO = 1  # pandas names its columns 0, 1 and so on, but most clusterings start with the label 0
    SOME = 2  # no other row has its label
    MUCH = 3  # it is a word above numbers


class Keys(Enum):
    """What a column that tells the rows apart is."""

    IDS = auto()
    INDEX = auto()  # a data frame's row names, which may only count the rows
    UNSURE = auto()  # it may as well be coordinates


class LabelLayout(NamedTuple):
    layout: TableLayout  # its columns are the labels, then any keys
    keys: list[Keys]
    label_is_named: bool
    doubt: Doubt
    note: str | None  # what was taken, if there was a choice


def _pattern(cell: str) -> str:
    """What cells of one series share: "CHEMBL0" for "CHEMBL25"."""
    return "0" if NUMBER.fullmatch(cell) else re.sub(r"\d+", "0", cell)


def _is_like_any(cell: str, below: list[str]) -> bool:
    return _pattern(cell) in map(_pattern, below)


def _stands_out(cell: str, below: list[str]) -> bool:
    """Whether a cell is a word above numbers, or has no digit where all those below it do."""
    if are_numbers(below):
        return not NUMBER.fullmatch(cell)
    return bool(below) and "0" not in _pattern(cell) and all("0" in _pattern(other) for other in below)


def _share_distinct(cells: Sequence[object]) -> float:
    return len(set(cells)) / len(cells) if cells else 1


class _LabelPreview(Preview):
    def __init__(self, table: TextTable, separator: str) -> None:
        super().__init__(table, separator)
        self._label_names = given_name(self.options.column) or LABEL_NAMES
        self._id_names = given_name(self.options.id_column) or ID_NAMES
        self._named_header = named = next(filter(self._names_columns, self.possible_headers), None)
        widths = Counter(row.n_split for row in self.rows if row.n_split > 1)
        self.splits = 2 * widths.total() >= len(self.rows)
        # Whether the separator splits off a name that we know, and how many rows it splits alike.
        self.fit = named is not None and named.n_split > 1, max(widths.values(), default=0)
        self.names_labels = bool(named and self.fit[0] and name_ranks(named.cells, self._label_names))

    def _names_columns(self, row: TextRow) -> bool:
        """Whether a row names a column, and is neither a title nor data, and has no data above it."""
        # Alone on its line, "drug" or "sample" is more likely a label than the name of an id column.
        labels = name_ranks(row.cells, self._label_names)
        named = labels | name_ranks(row.cells, self._id_names if row.n_filled > 1 else self._id_names[:1])
        if all(row.cells[at] in self.column(at, row) for at in named):
            return False
        above, below = [other for other in self.rows if other.line < row.line], self.below(row)
        is_title = below and 2 * row.n_filled <= below[0].n_filled - (len(row.cells) > 1)
        if is_title and (len(self.names_in(row)) == len(row.cells) or self._names_columns(below[0])):
            return False
        if 0 < len(labels) < len(named):
            return True
        if row.starts_with_hash:  # it may be prose: "# cluster assignments"
            return any(not all_differ(self.column(at, row)) for at in labels)
        words = [(at, cell) for at, cell in enumerate(row.cells) if cell and not NUMBER.fullmatch(cell)]
        if any(_is_like_any(cell, self.column(at, row)) for at, cell in words):
            return False
        is_set_apart = above and row.line > above[-1].line + 1 and (labels or row.n_filled > 1)
        is_below_titles = labels and not any(_is_like_any(other.cells[0], self.column(0, other)) for other in above)
        return bool(is_set_apart or is_below_titles) or all(other.n_filled < row.n_filled for other in above)

    def words_are_columns(self) -> bool:
        """Whether spaces separate columns, and are not part of labels such as "T cell"."""
        header, rows = self._named_header, self.below(self._named_header)
        if not self.splits or self.width < 2:
            return False
        if self.options.id_column not in (None, NO_COLUMN) or self.options.column not in (None, 1, "1"):
            return not name_ranks([row.text for row in self.rows], given_name(self.options.column))  # as "cell type"
        lines, columns = [tuple(row.cells) for row in rows], [self.column(at, header) for at in range(self.width)]
        names = header.cells if header and header.n_filled > 1 else []
        if all_differ(lines):
            return True
        if name_ranks([" ".join(names)], LABEL_NAMES):
            return False
        labels, numeric = name_ranks(names, LABEL_NAMES), [are_numbers(column[1:]) for column in columns]
        has_quotes = any(row.n_split > 1 and any(map(row.quotes, row.cells)) for row in rows)
        if has_quotes or all(numeric) or any(are_numbers(self.column(at, header)) for at in labels):
            return True
        # Some lines repeat, as labels do. So may a table's, and its columns would group the items otherwise.
        sizes, n_lines = [len(set(column)) for column in columns], len(set(lines))
        may_have_ids = sizes[0] > MOSTLY * len(rows) > sizes[-1] > 1
        may_have_header = all(column[0] not in column[1:] for column in columns) and n_lines > max(sizes)
        may_be_table = may_have_ids or may_have_header or (any(numeric) and set(sizes) - {1, n_lines})
        if (may_be_table and set(map(len, lines)) == {self.width}) or len(names) == self.width:
            cause = f"{rows[0].text[:60]!r} may be one label or several columns; pass --separator none or space"
            raise FileFormatError(self.source, rows[0].line, cause)
        return False

    def fits_as_well_as(self, best: "_LabelPreview") -> bool:
        if self.separator != SPACES:
            return self.fit == best.fit
        if self.fit != best.fit:
            return not best.fit[0] and best.fit[1] < self.fit[1] == len(self.rows)
        # Values often hold spaces, so these must also split off numbers that group the items otherwise.
        ours, theirs = ([row.cells[-1] for row in side.below(side._named_header)] for side in (self, best))
        return are_numbers(ours) and len(set(ours)) != len(set(theirs))

    def _find_header(self, known_labels: list[str]) -> TextRow | Doubt:
        """The header, or else how much the first row looks like one."""
        first, options = self.first_whole_row() or self.rows[0], self.options
        if options.header is False:
            return Doubt.NONE
        frame_header = next(filter(self.is_frame_header, (self.rows[0], first)), None) if self.rows[1:] else None
        is_stated = options.header or given_name(options.column) or given_name(options.id_column)
        if self._named_header or frame_header or is_stated:
            return self._named_header or frame_header or first
        is_zero = first.cells == list(map(str, range(len(first.cells))))
        if not self.below(first) or (set(first.cells) & set(known_labels) and not is_zero):
            return Doubt.NONE
        if is_zero and all(cell.endswith(".0") for cell in self.column(len(first.cells) - 1, first)):
            return first  # among floats, a label would have a point too
        pairs = [(cell, list(filter(None, self.column(at, first)))) for at, cell in enumerate(first.cells) if cell]
        n_odd = sum(_stands_out(*pair) for pair in pairs)
        if n_odd > 1 or (n_odd and self.width > 2):
            return first
        if n_odd:
            return Doubt.MUCH if are_numbers(pairs[-1][1]) and _stands_out(*pairs[-1]) else Doubt.SOME
        if are_numbers(first.cells) or any(_is_like_any(*pair) for pair in pairs):
            return Doubt.ZERO if is_zero else Doubt.NONE
        return Doubt.SOME

    def _id_columns(self) -> list[int]:
        """The user's; or those that are named like ids and whose cells mostly differ; or one that is called just id."""
        if self.options.id_column is not None:
            return [at for at in [self.given_ids(self.options.id_column)] if at is not None]
        labels = name_ranks(self.names, self._label_names) if len(self.names) > 1 else [0]
        ranks = {at: rank for at, rank in name_ranks(self.names, ID_NAMES).items() if at not in labels}
        shares = {at: _share_distinct(self.column(at, self.header)) for at in ranks}
        distinct = sorted((at for at in ranks if shares[at] > 1 / 2), key=lambda at: shares[at] < 1)
        return distinct or [at for at in ranks if ranks[at] == 0]

    def _label_column(self, id_at: int | None) -> int:
        if self.options.column is not None:
            return self.given_column(self.options.column, "label")
        names = self.names
        named = best_ranked({at: rank for at, rank in name_ranks(names, LABEL_NAMES).items() if at != id_at})
        others = [at for at in range(len(names)) if at != id_at]
        first_is_key = self.header is None or all_differ(self.column(0, self.header))
        if len(others) == 2 and first_is_key and others[0] == 0 and (id_at is None or not names[0]):
            others = others[1:]
        if len(found := named or others) == 1:
            return found[0]
        cause = f"there are {len(names)} columns and no header to say which holds the labels"
        if self.header:
            cause = f"the columns {listing([names[at] for at in found], 12)} could each hold the labels"
        raise self.error(f"{cause}; choose with --label-column, by name or by number")

    def _unnamed_keys(self, label_at: int) -> dict[int, Keys]:
        """The columns of unknown name that tell the rows apart. At most one is taken as ids."""
        columns = {at: self.column(at, self.header) for at in range(len(self.names)) if at != label_at}
        if self.header is None and self.options.column is None:
            return dict.fromkeys(list(columns)[:1], Keys.IDS)
        distinct = [at for at, cells in columns.items() if _share_distinct(cells) > MOSTLY]
        words = [at for at in distinct if not any(map(NUMBER.fullmatch, columns[at]))]
        numbers = [at for at in distinct if at not in words and all_differ(columns[at])][:MAX_KEYS]
        keys = dict.fromkeys(words[:MAX_KEYS] + numbers, Keys.UNSURE)
        if self.header and 0 in numbers and name_ranks(self.names[:1], [INDEX_NAME]):
            keys[0] = Keys.INDEX
        elif len(columns) == len(numbers) == 1 and all(map(str.isdecimal, columns[numbers[0]])):
            keys[numbers[0]] = Keys.IDS
        return keys | dict.fromkeys([at for at in words if all(columns[at])][:1], Keys.IDS)

    def layout(self, known_labels: list[str]) -> LabelLayout:
        top = self._find_header(known_labels)
        self.header, doubt = (None, top) if isinstance(top, Doubt) else (top, Doubt.NONE)
        width = max(self.width, min(2, len(self.rows[0].cells)))
        self.names = names = self.names_in(self.header) if self.header else [""] * width
        ids = self._id_columns()
        label_at = self._label_column(ids[0] if ids else None)
        keys = dict.fromkeys([at for at in ids if at != label_at][:1], Keys.IDS)
        keys_are_named = bool(keys) or self.options.id_column is not None or len(names) == 1
        keys = keys if keys_are_named else self._unnamed_keys(label_at)
        columns, id_at = (label_at, *keys), next((at for at in keys if keys[at] is not Keys.UNSURE), None)
        patterns = {"0", *(_pattern(row.cell(label_at)) for row in self.below(self.header) if '"' not in row.text)}

        def is_record(cells: list[str]) -> bool:
            return _pattern(cells[label_at]) in patterns and not any('"' in cells[at] for at in columns)

        labels = [label_at] if self.options.column is not None else list(name_ranks(names, LABEL_NAMES))
        is_clear = (labels == [label_at] and keys_are_named and len(ids) < 2) or (not self.header and len(names) < 3)
        layout = TableLayout(self.dialect, self.first_line, len(names), columns, is_record)
        note = self.note({"labels": label_at, "ids": id_at}, not is_clear)
        return LabelLayout(layout, list(keys.values()), label_at in labels, doubt, note)


def _choose_separator(table: TextTable) -> _LabelPreview:
    *others, spaced = _LabelPreview.candidates(table)
    if table.separator or not spaced.rows:
        return spaced
    best, *rivals = sorted((one for one in others if one.splits), key=lambda one: one.fit, reverse=True) or [spaced]
    if best.separator == "\t":  # a tab is never text
        return best
    if best is spaced or (spaced.names_labels and not best.fit[0]):
        return spaced if spaced.words_are_columns() else _LabelPreview(table, NO_SEPARATOR)
    if rival := next((other for other in (*rivals, spaced) if other.fits_as_well_as(best)), None):
        raise best.error(f"both {best.separator!r} and {rival.separator!r} split the rows; choose with --separator")
    return best


def label_layout(table: TextTable, known_labels: list[str]) -> LabelLayout:
    """The one layout that fits. A row with one of `known_labels` is not a header."""
    if not (rows := (preview := _choose_separator(table)).rows):
        raise FileFormatError(table.source, None, "the file holds no labels")
    if len(rows) == 1 and len(rows[0].cells) > 1 and are_numbers(rows[0].cells) and table.options.column is None:
        raise preview.error("the file is one row; write one label to a line, or choose with --label-column")
    return preview.layout(known_labels)
