"""The one reader of text tables, as people save them: any usual separator, empty rows, comments and titles.

A table is read in two steps. `TextTable.heads` splits its first rows in each way that is possible. The reader of
molecules or of labels checks those against what the cells should hold, and settles on a `TableLayout`, or stops if
two fit. `TextTable.blocks` then streams the chosen columns, and refuses any row that does not fit the layout.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple, Self

from .cells import SPREADSHEET_ERROR, unescape
from .columns import NO_COLUMN, Column, all_differ, listing, plain_name
from .dialects import QUOTED_WORD, SPACES, Dialect, separator_of
from .source import FileFormatError, Source, require_text

USUAL_SEPARATORS = ("\t", ";", ",", "|")
HEAD_ROWS = 200  # the rows that a reading is checked against
HEADER_ROWS = 50  # how far down a header may be
MAX_TOP_COMMENTS = 10_000
_HASHED = re.compile(rf" *(?!{SPREADSHEET_ERROR})#")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*')
_REMARK = re.compile(r" *#(?:[ #]|\Z)")


class Stated(NamedTuple):
    """What the user has said of a table. None leaves it to be inferred."""

    separator: str | None = None
    header: bool | None = None
    quotes: bool | None = None


class TextRow(NamedTuple):
    line: int
    text: str
    cells: list[str]  # stripped, without the empty ones at the end
    n_split: int  # the number of cells with those

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_hashed(self) -> bool:
        return bool(_HASHED.match(self.text))

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def is_comment(row: TextRow, dialect: Dialect, width: int, is_on_top: bool) -> bool:
    """A line that starts with # is a comment, unless it reads as a whole row: "#1" may be an id, "#ff0000" a label."""
    if not row.is_hashed or row.cells[0][1:2].isdigit():
        return False
    is_remark = _REMARK.match(row.text) and (is_on_top or width == 1 or dialect.splits_at_spaces(row.text))
    return bool(is_remark) or not len(row.cells) <= width <= row.n_split


def _have_row_names(rows: list[TextRow]) -> bool:
    return all(row.cells[0].isdecimal() or row.text.startswith('"') for row in rows)


class Head:
    """The first rows of a table that are not empty, in one dialect."""

    def __init__(self, source: Source, dialect: Dialect, rows: list[TextRow]) -> None:
        self.source, self.dialect, self.with_comments = source, dialect, rows
        widths = Counter(len(row.cells) for row in [row for row in rows if not row.is_hashed] or rows)
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        top = next((row.line for row in rows if not row.is_hashed), 0)
        self.rows = [row for row in rows if not is_comment(row, dialect, self.width, row.line < top or not top)]

    def possible_headers(self) -> list[TextRow]:
        """The first rows, and a comment that is just above them, if it is as wide: "# id cluster"."""
        if not self.rows:
            return []
        above = [row for row in self.with_comments if row.line < self.rows[0].line][-1:]
        if above and self.dialect.separator == SPACES and above[0].cells[0] == "#":
            above = [above[0]._replace(cells=above[0].cells[1:], n_split=above[0].n_split - 1)]
        return [row for row in above if len(row.cells) == self.width] + self.rows[:HEADER_ROWS]

    def first_whole_row(self) -> TextRow:
        return next((row for row in self.rows if row.n_split >= self.width), self.rows[0])

    def below(self, header: TextRow | None) -> list[TextRow]:
        return [row for row in self.rows if header is None or row.line > header.line]

    def column(self, at: int, header: TextRow | None) -> list[str]:
        return [row.cell(at) for row in self.below(header)]

    def names(self, header: TextRow, may_be_short: bool = True) -> list[str]:
        """A name for each column. R's `write.table` leaves out that of the first, which holds its rows' names."""
        rows, width = self.below(header), header.n_split + 1
        is_short = may_be_short and rows and all(row.n_split == width for row in rows)
        is_short = is_short and any(len(row.cells) == width for row in rows) and all_differ(self.column(0, header))
        if is_short and self.dialect.splits_at_spaces(rows[0].text):  # or else a value has a space in it
            is_short = _have_row_names(rows)
        if is_short:
            return ["", *header.cells]
        return header.cells + [""] * (min(header.n_split, self.width) - len(header.cells))

    def is_frame_header(self, row: TextRow) -> bool:
        """Whether a row leaves the first column unnamed, as pandas and R do with a data frame's index."""
        is_short = len(self.names(row)) > row.n_split and _have_row_names(self.below(row))
        return is_short or (not row.cells[0] and all_differ(self.column(0, row)))

    def error(self, row: TextRow | None, cause: str) -> FileFormatError:
        return FileFormatError(self.source, (row or self.rows[0]).line, cause)

    def given_column(self, given: Column, role: str, header: TextRow | None, names: Sequence[str]) -> int | None:
        """The column that the user chose, by name or else by number. None for "none"."""
        found = [at for at, name in enumerate(names) if name == given]
        if not found and isinstance(given, str) and plain_name(given):
            found = [at for at, name in enumerate(names) if plain_name(name) == plain_name(given)]
        if len(found) > 1:
            raise self.error(header, f"{len(found)} columns are named {given!r}; give the {role} column's number")
        if found or (given == NO_COLUMN and role == "id"):
            return found[0] if found else None
        width = len(names) or self.width
        if str(given).isdecimal() and 1 <= int(given) <= width:
            return int(given) - 1
        has = f"the header has {listing(names, 12)}" if header else f"there is no header, and {width} columns"
        hint = ", numbered from 1" if str(given).isdecimal() else ""
        raise self.error(header, f"no {role} column is named {given!r}; {has}{hint}")

    def has_titles(self, header: TextRow | None) -> bool:
        """Whether rows above the header are left out, besides comments."""
        return header is not None and any(row.line < header.line and not row.is_hashed for row in self.rows)

    def first_line(self, header: TextRow | None) -> int:
        """Where the records start."""
        if header is None:
            return self.rows[0].line if self.rows else 1
        return header.line + header.text.count("\n") + 1

    def account(self, header: TextRow | None, names: Sequence[str], columns: dict[str, int | None]) -> str:
        """What was taken, for the user to check."""

        def place(at: int) -> str:
            return f"column {at + 1}" + (f" ({names[at][:60]!r})" if at < len(names) and names[at] else "")

        parts = [f"no {role}" if at is None else f"{role} from {place(at)}" for role, at in columns.items()]
        return ", ".join([*parts, f"header on line {header.line}" if header else "no header"])


class TableLayout(NamedTuple):
    """A settled reading of a table."""

    dialect: Dialect
    first_line: int
    width: int
    columns: tuple[int, ...]  # those to read; the first is never empty in a record
    is_record: Callable[[list[str]], bool]  # whether a line's cells would make a record
    takes_rest: bool = False  # whether the last column is the rest of a line that spaces separate
    is_ragged: bool = False  # whether further cells are ignored
    hash_is_comment: bool = False  # whether no record can start with #

    def holds_record(self, cells: list[str]) -> bool:
        return len(cells) > max(self.columns) and self.is_record(cells)

    def is_comment(self, row: TextRow) -> bool:
        if self.hash_is_comment:
            return row.is_hashed
        is_uneven_record = not _REMARK.match(row.text) and self.holds_record(row.cells)
        return is_comment(row, self.dialect, self.width, False) and not is_uneven_record


class Records(NamedTuple):
    lines: list[int]
    columns: list[list[str]]
    share: float  # of the file


class TextTable:
    """The lines of a file, from the next one to read, as many as have been needed so far."""

    def __init__(self, source: Source, stated: Stated) -> None:
        self.source, self.stated = source, stated
        self.separator = None if stated.separator is None else separator_of(stated.separator)
        self._texts, self._lines, self._number, self._share = source.text_blocks(), list[str](), 1, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._texts.close()

    def _line_at(self, index: int) -> str | None:
        while index >= len(self._lines) and (block := next(self._texts, None)):
            self._lines += block[0].split("\n")[:-1]
            self._share += block[1]
        return self._lines[index] if index < len(self._lines) else None

    def _rows(self, dialect: Dialect, layout: TableLayout | None, stop: float) -> Iterator[TextRow]:
        """The rows that start before index `stop`, empty ones too."""
        index, max_words = 0, layout.width if layout and layout.takes_rest else 0
        while index < stop and (text := self._line_at(index)) is not None:
            count = dialect.quoted_lines(self._line_at, index) if '"' in text and not _REMARK.match(text) else 1
            if count > 1 and self._are_one_row(index, count, dialect, layout):
                text = "\n".join(self._lines[index : index + count])
            cells = list(map(str.strip, dialect.split(text, max_words)))
            n_split = len(cells)
            while cells and not cells[-1]:
                cells.pop()
            yield TextRow(self._number + index, text, cells, n_split)
            index += text.count("\n") + 1

    def _are_one_row(self, index: int, count: int, dialect: Dialect, layout: TableLayout | None) -> bool:
        """Whether lines between two quotation marks are one cell's text, and not rows with stray marks in them."""
        if self.stated.quotes:
            return True
        lines = self._lines[index : index + count]
        rows = [list(map(str.strip, dialect.split(line))) for line in lines if line.strip()]
        are_whole = set(map(len, rows)) == {layout.width if layout else len(dialect.split("\n".join(lines)))}
        if layout is None:
            return not are_whole
        n_records = sum(map(layout.holds_record, rows))
        if are_whole and n_records == len(rows) > 1:
            return False
        if n_records > 1 or (are_whole and len(rows) > 1):
            cause = (
                f"a quotation mark closes on line {self._number + index + count - 1}, so these lines may be one row or "
                "several; pass --quotes if it is one, or --no-quotes if the marks are text"
            )
            raise FileFormatError(self.source, self._number + index, cause)
        return True

    def head(self, separator: str) -> Head:
        dialect, rows, n_plain = Dialect(separator, self.stated.quotes is not False), list[TextRow](), 0
        for row in islice((row for row in self._rows(dialect, None, float("inf")) if row.cells), MAX_TOP_COMMENTS):
            rows.append(row)
            if (n_plain := n_plain + (not row.is_hashed)) == HEAD_ROWS:
                break
        return Head(self.source, dialect, rows)

    def heads(self) -> list[Head]:
        """The head under the stated separator, or else under each usual one that it holds, and last under spaces."""
        if hint := _EXCEL_HINT.fullmatch(self._line_at(0) or ""):
            self._lines[0], self.separator = "", self.separator or hint[1]
        if self.separator:
            return [self.head(self.separator)]
        spaced = self.head(SPACES)
        texts = [row.text for row in [row for row in spaced.rows if not row.is_hashed] or spaced.rows]
        text = "".join(QUOTED_WORD.sub("", text) if spaced.dialect.quotes else text for text in texts)
        return [*(self.head(separator) for separator in USUAL_SEPARATORS if separator in text), spaced]

    def blocks(self, layout: TableLayout) -> Iterator[Records]:
        """The records, a block of the file at a time."""
        self._drop(layout.first_line - self._number)
        with closing(self._texts):
            while self._line_at(0) is not None:
                lines, columns = self._even_block(layout) or self._uneven_block(layout)
                for cells in columns:
                    require_text(self.source, lines, cells)
                share, self._share = self._share, 0.0
                yield Records(lines, list(map(unescape, columns)), share)

    def _drop(self, count: int) -> None:
        del self._lines[:count]
        self._number += count

    def _even_block(self, layout: TableLayout) -> tuple[list[int], list[list[str]]] | None:
        if (cells := layout.dialect.split_evenly(self._lines, layout.width)) is None:
            return None
        columns = [list(map(str.strip, cells[at :: layout.width])) for at in layout.columns]
        if not all(columns[0]) or ("#" in "".join(cells[:: layout.width]) and any(map(_HASHED.match, self._lines))):
            return None
        lines = list(range(self._number, self._number + len(self._lines)))
        self._drop(len(lines))
        return lines, columns

    def _uneven_block(self, layout: TableLayout) -> tuple[list[int], list[list[str]]]:
        rows = list(self._rows(layout.dialect, layout, len(self._lines)))
        self._drop(rows[-1].line + rows[-1].text.count("\n") + 1 - self._number)
        kept = [row for row in rows if row.cells and not ("#" in row.text and layout.is_comment(row))]
        for row in kept:
            if len(row.cells) != layout.width:
                self._check_width(row, layout)
        return [row.line for row in kept], [[row.cell(at) for row in kept] for at in layout.columns]

    def _check_width(self, row: TextRow, layout: TableLayout) -> None:
        """A short row lacks its last cells. Between spaces, though, any cell may be the one that it lacks."""
        is_spaced, n_cells = layout.dialect.splits_at_spaces(row.text), len(row.cells)
        n_unquoted = row.text.count(layout.dialect.mark) + 1
        if n_cells > layout.width and not layout.is_ragged:
            advice = f"put quotation marks around a value that has {layout.dialect.separator!r} in it"
        elif is_spaced and 1 < row.n_split < layout.width and max(layout.columns) and not layout.is_ragged:
            advice = "spaces cannot show an empty cell, so fill it in"
        elif not (is_spaced or self.stated.quotes) and row.n_split < layout.width == n_unquoted:
            advice = "pass --no-quotes if its quotation marks are text, or else --quotes"
        else:
            return
        cause = f"the row has {n_cells} cells where {layout.width} are expected; {advice}, or check --separator"
        raise FileFormatError(self.source, row.line, cause)
