"""Which reading of a label file fits its content: ids differ, labels repeat, and a header is unlike its column."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from .columns import (
    ID_NAMES,
    NO_COLUMN,
    NUMBER,
    Column,
    Preview,
    all_differ,
    are_numbers,
    best_ranked,
    given_name,
    is_quoted,
    listing,
    name_ranks,
    previews,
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
_DIGIT = re.compile(r"\d")


class Doubt(IntEnum):
    """How much a first row that is read as an item looks like a header."""

    NONE = 0
    ZERO = 1  # pandas names a column 0, but most clusterings start with that label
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


def shape_of(cell: str) -> str:
    """What cells of one series share: "CHEMBL0" for "CHEMBL25"."""
    return "0" if NUMBER.fullmatch(cell) else re.sub(r"\d+", "0", cell)


def _share_distinct(cells: Sequence[object]) -> float:
    return len(set(cells)) / len(cells) if cells else 1


def _stands_out(cell: str, below: list[str]) -> bool:
    """Whether a cell is a word above numbers, or has no digit where all those below it do."""
    if are_numbers(below):
        return not NUMBER.fullmatch(cell)
    return bool(below) and not _DIGIT.search(cell) and all(map(_DIGIT.search, below))


def _continues(cell: str, below: list[str]) -> bool:
    """Whether a cell is of one series with a cell below it."""
    return shape_of(cell) in map(shape_of, below)


class _LabelReading:
    """A preview in one dialect, and the row of it that names its columns."""

    def __init__(self, preview: Preview, label_column: Column | None, id_column: Column | None) -> None:
        self.preview, self.label_column, self.id_column = preview, label_column, id_column
        self._label_names = given_name(label_column) or LABEL_NAMES
        self._id_names = given_name(id_column) or ID_NAMES
        self.named_header = next(filter(self._names_columns, preview.possible_headers()), None)

    def _names_columns(self, row: TextRow) -> bool:
        """Whether a row names a column, while neither it nor what is above it looks like data."""
        # Alone on its line, "drug" or "sample" is more likely a label than the name of an id column.
        preview, labels = self.preview, name_ranks(row.cells, self._label_names)
        ids = name_ranks(row.cells, self._id_names if row.n_filled > 1 else self._id_names[:1])
        if all(row.cells[at] in preview.column(at, row) for at in (*labels, *ids)):
            return False
        above, below = [other for other in preview.rows if other.line < row.line], preview.below(row)
        is_title = below and 2 * row.n_filled <= below[0].n_filled - (len(row.cells) > 1)
        if is_title and (len(preview.names(row)) == len(row.cells) or self._names_columns(below[0])):
            return False
        if labels and set(ids) - set(labels):
            return True
        if row.starts_with_hash:  # it may be prose: "# cluster assignments"
            return any(not all_differ(preview.column(at, row)) for at in labels)
        words = [(at, cell) for at, cell in enumerate(row.cells) if cell and not NUMBER.fullmatch(cell)]
        if any(_continues(cell, preview.column(at, row)) for at, cell in words):
            return False
        is_set_apart = above and row.line > above[-1].line + 1 and (labels or row.n_filled > 1)
        below_titles = labels and not any(_continues(other.cells[0], preview.column(0, other)) for other in above)
        return bool(is_set_apart or below_titles) or all(other.n_filled < row.n_filled for other in above)

    def splits(self) -> bool:
        return 2 * sum(row.n_split > 1 for row in self.preview.rows) >= len(self.preview.rows)

    def fit(self) -> tuple[bool, int]:
        """Whether the separator splits off a name that we know, and how many rows it splits alike."""
        widths = Counter(row.n_split for row in self.preview.rows if row.n_split > 1)
        return self.named_header is not None and self.named_header.n_split > 1, max(widths.values(), default=0)

    def are_columns(self) -> bool:
        """Whether the words of lines are columns, and not labels such as "T cell"."""
        preview, header = self.preview, self.named_header
        if not self.splits() or preview.width < 2:
            return False
        if self.id_column not in (None, NO_COLUMN) or re.fullmatch(r"[2-9]|\d\d+", str(self.label_column)):
            return True
        rows, columns = preview.below(header), [preview.column(at, header) for at in range(preview.width)]
        lines, sizes = [tuple(row.cells) for row in rows], [len(set(column)) for column in columns]
        names = header.cells if header and header.n_filled > 1 else []
        if names and (given_name(self.label_column) or all_differ(lines)):
            return True
        if name_ranks([" ".join(names)], LABEL_NAMES):
            return False
        if name_ranks(names, ID_NAMES[:1]) or any(
            is_quoted(cell, row) and row.n_split > 1 for row in rows for cell in row.cells
        ):
            return True
        labels, numeric = name_ranks(names, LABEL_NAMES), [are_numbers(column[1:]) for column in columns]
        if all(numeric) or any(are_numbers(preview.column(at, header)) for at in labels):
            return True
        if sizes[0] == 1 < len(rows) and not (numeric[0] or labels):
            return False  # "cluster 1", "cluster 2"
        if all_differ(lines):
            return True
        # Some lines repeat, as labels do. So may a table's, and its columns would group the items otherwise.
        may_have_ids = sizes[0] > MOSTLY * len(rows) > sizes[-1] > 1
        may_have_header = all(column[0] not in column[1:] for column in columns) and len(set(lines)) > max(sizes)
        groups_otherwise = may_have_header or (any(numeric) and set(sizes) - {1, len(set(lines))})
        is_even = set(map(len, lines)) == {preview.width}
        if (is_even and (may_have_ids or groups_otherwise)) or (labels and len(names) == preview.width):
            cause = f"{rows[0].text[:60]!r} may be one label or several columns; pass --separator none or space"
            raise preview.error(rows[0], cause)
        return False

    @property
    def names_labels(self) -> bool:
        header = self.named_header
        return bool(header and header.n_split > 1 and name_ranks(header.cells, self._label_names))

    def rivals(self, other: "_LabelReading") -> bool:
        """Whether the rows fit this separator as well as the other's, which is not spaces."""
        if self.preview.separator != SPACES:
            return self.fit() == other.fit()
        if self.fit() != other.fit():
            return not other.fit()[0] and other.fit()[1] < self.fit()[1] == len(self.preview.rows)
        ours, theirs = ([row.cells[-1] for row in side.preview.below(side.named_header)] for side in (self, other))
        return are_numbers(ours) and len(set(ours)) != len(set(theirs))  # values often hold spaces, so ask for more

    def _header(self, stated: bool | None, plain_labels: list[str]) -> TextRow | Doubt:
        """The header, or else the doubt that the first row is an item."""
        preview, first = self.preview, self.preview.first_whole_row()
        if stated is False:
            return Doubt.NONE
        frame_header = (
            next(filter(preview.is_frame_header, (preview.rows[0], first)), None) if len(preview.rows) > 1 else None
        )
        if self.named_header or frame_header or stated or given_name(self.label_column) or given_name(self.id_column):
            return self.named_header or frame_header or first
        if not preview.below(first) or set(first.cells) & set(plain_labels):
            return Doubt.NONE
        pairs = [(cell, list(filter(None, preview.column(at, first)))) for at, cell in enumerate(first.cells) if cell]
        n_odd = sum(_stands_out(*pair) for pair in pairs)
        if n_odd > 1 or (n_odd and preview.width > 2):
            return first
        if n_odd:
            return Doubt.MUCH if are_numbers(pairs[-1][1]) and _stands_out(*pairs[-1]) else Doubt.SOME
        if are_numbers(first.cells) or any(_continues(*pair) for pair in pairs):
            return Doubt.ZERO if first.cells == ["0"] else Doubt.NONE
        return Doubt.SOME

    def _named_ids(self, header: TextRow | None, names: list[str]) -> list[int]:
        """The columns that are named like ids and whose cells mostly differ, or else one that is called just id."""
        labels = name_ranks(names, self._label_names)
        ranks = {at: rank for at, rank in name_ranks(names, ID_NAMES).items() if at not in labels and len(names) > 1}
        shares = {at: _share_distinct(self.preview.column(at, header)) for at in ranks}
        telling = sorted((at for at in ranks if shares[at] > 1 / 2), key=lambda at: shares[at] < 1)
        return telling or [at for at in ranks if ranks[at] == 0]

    def _label_at(self, header: TextRow | None, names: list[str], id_at: int | None) -> int:
        preview = self.preview
        if self.label_column is not None:
            return preview.given_column(self.label_column, "label", header, names) or 0
        named = best_ranked({at: rank for at, rank in name_ranks(names, LABEL_NAMES).items() if at != id_at})
        others = [at for at in range(len(names)) if at != id_at]
        first_is_key = header is None or all_differ(preview.column(0, header))
        if len(others) == 2 and first_is_key and others[0] == 0 and (id_at is None or not names[0]):
            others = others[1:]
        if len(found := named or others) == 1:
            return found[0]
        if header:
            cause = f"the columns {listing([names[at] for at in found], 12)} could each hold the labels"
        else:
            cause = f"there are {len(names)} columns and no header to say which holds the labels"
        raise preview.error(header, f"{cause}; choose with --label-column, by name or by number")

    def _unnamed_keys(self, header: TextRow | None, names: list[str], label_at: int) -> dict[int, Keys]:
        """The columns of unknown name that tell the rows apart. At most one is taken as ids."""
        columns = {at: self.preview.column(at, header) for at in range(len(names)) if at != label_at}
        if header is None and self.label_column is None:
            return dict.fromkeys(list(columns)[:1], Keys.IDS)
        distinct = [at for at, cells in columns.items() if _share_distinct(cells) > MOSTLY]
        words = [at for at in distinct if not any(map(NUMBER.fullmatch, columns[at]))]
        numbers = [at for at in distinct if at not in words and all_differ(columns[at])][:MAX_KEYS]
        keys = dict.fromkeys(words[:MAX_KEYS] + numbers, Keys.UNSURE)
        if header and 0 in numbers and name_ranks(names[:1], [INDEX_NAME]):
            keys[0] = Keys.INDEX
        elif len(columns) == len(numbers) == 1 and all(map(str.isdecimal, columns[numbers[0]])):
            keys[numbers[0]] = Keys.IDS
        return keys | dict.fromkeys([at for at in words if all(columns[at])][:1], Keys.IDS)

    def layout(self, stated_header: bool | None, plain_labels: list[str]) -> LabelLayout:
        preview, top = self.preview, self._header(stated_header, plain_labels)
        header, doubt = (None, top) if isinstance(top, Doubt) else (top, Doubt.NONE)
        names = preview.names(header) if header else [""] * max(preview.width, min(2, len(preview.rows[0].cells)))
        if self.id_column is None:
            ids = self._named_ids(header, names)
        else:
            ids = [at for at in [preview.given_column(self.id_column, "id", header, names)] if at is not None]
        label_at = self._label_at(header, names, ids[0] if ids else None)
        keys = dict.fromkeys([at for at in ids if at != label_at][:1], Keys.IDS)
        keys_are_named = bool(keys) or self.id_column is not None or len(names) == 1
        keys = keys if keys_are_named else self._unnamed_keys(header, names, label_at)
        columns, id_at = (label_at, *keys), next((at for at in keys if keys[at] is not Keys.UNSURE), None)
        known = {"0", *(shape_of(row.cell(label_at)) for row in preview.below(header) if '"' not in row.text)}

        def is_record(cells: list[str]) -> bool:
            return shape_of(cells[label_at]) in known and not any('"' in cells[at] for at in columns)

        labels = [label_at] if self.label_column is not None else list(name_ranks(names, LABEL_NAMES))
        is_plain = (labels == [label_at] and keys_are_named and len(ids) < 2) or (header is None and len(names) < 3)
        note = preview.note(header, names, {"labels": label_at, "ids": id_at}, not is_plain)
        layout = TableLayout(preview.dialect, preview.first_line(header), len(names), columns, is_record)
        return LabelLayout(layout, list(keys.values()), label_at in labels, doubt, note)


def _best_reading(table: TextTable, label_column: Column | None, id_column: Column | None) -> _LabelReading:
    *readings, last = (_LabelReading(preview, label_column, id_column) for preview in previews(table))
    if table.separator or not last.preview.rows:
        return last
    best, *rivals = sorted(filter(_LabelReading.splits, readings), key=_LabelReading.fit, reverse=True) or [last]
    if (separator := best.preview.separator) == "\t":  # a tab is never text
        return best
    if best is last or (last.names_labels and not best.fit()[0]):
        return last if last.are_columns() else _LabelReading(Preview(table, NO_SEPARATOR), label_column, id_column)
    if rival := next((other for other in (*rivals, last) if other.rivals(best)), None):
        cause = f"both {separator!r} and {rival.preview.separator!r} split the rows; choose with --separator"
        raise best.preview.error(None, cause)
    return best


def label_layout(
    table: TextTable, label_column: Column | None, id_column: Column | None, plain_labels: list[str]
) -> LabelLayout:
    """The one reading that fits. `plain_labels` are known to be labels, and no names."""
    reading = _best_reading(table, label_column, id_column)
    if not (rows := reading.preview.rows):
        raise FileFormatError(table.source, None, "the file holds no labels")
    if len(rows) == 1 and len(rows[0].cells) > 1 and are_numbers(rows[0].cells) and label_column is None:
        raise reading.preview.error(
            None, "the file is one row; write one label to a line, or choose with --label-column"
        )
    return reading.layout(table.options.header, plain_labels)
