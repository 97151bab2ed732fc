"""Splitting a text table into rows and cells, and streaming the columns that are wanted.

A table is read in three steps. A `columns.Preview` splits its first rows under each possible separator. The reader
of molecules or of labels checks those against what the cells should hold, and chooses a `TableLayout`, or stops if two
fit. `TextTable.blocks` then streams the chosen columns, and refuses any row that does not fit the layout.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, NamedTuple, Self

import numpy as np

from .output import quote, unescape
from .source import MAX_LINE_BYTES, FileFormatError, Source, require_text

Column = str | int  # as a user gives it: a name, or a number from 1

SPACES = " "  # as a separator: tabs on lines that have one, else runs of spaces
NO_SEPARATOR = "\x01"  # no text holds it
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "comma": ",", "semicolon": ";", "space": SPACES, "none": NO_SEPARATOR}
MAX_CELL_LINES = 10_000
SPREADSHEET_ERROR = r"#N/A|#[A-Z/0]+[!?]"
_STARTS_WITH_HASH = re.compile(rf" *(?!{SPREADSHEET_ERROR})#")
_HASH_AFTER_BREAK = re.compile("\n *#")
_PROSE_COMMENT = re.compile(r" *#(?:[ #]|\Z)")
_EXCEL_HINT = re.compile(r"sep=(.)[,;\t]*")
_AFTER_EMPTY_CELL = re.compile(r"\t\S+\s*")  # where a tab before several words only indents them
# A CXSMILES extension is part of the SMILES before it, so its spaces are hidden while the line is split.
_EXTENSION, _HIDDEN_SPACE = re.compile(r"(?<=\S)(\t| +)\|[^|\t]*\|(?!\S)"), "\x02"


class TableOptions(NamedTuple):
    """What the user has said of a table. None leaves it to be inferred."""

    separator: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    column: Column | None = None  # of the SMILES, or of the labels
    id_column: Column | None = None
    keep: Sequence[str] = ()  # further columns to read


def separator_of(text: str) -> str:
    """The separator that a user named."""
    separator = SEPARATOR_NAMES.get(text.lower(), text)
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f"separator must be tab, comma, semicolon, space, none or one character, not {text!r}")
    return separator


class Dialect:
    """A separator, and whether quotation marks quote. They do so only around a whole cell: elsewhere they are text."""

    def __init__(self, separator: str, quotes: bool) -> None:
        self.separator, self.quotes = separator, quotes
        options: dict[str, Any] = {"skipinitialspace": True, "quoting": csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE}
        self._csv = {mark: csv.reader([], delimiter=mark, strict=True, **options).dialect for mark in (separator, "\t")}
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))  # csv has one limit for the whole process

    def delimiter(self, line: str) -> str:
        """The character between this line's cells."""
        has_tabs = self.separator == SPACES and ("\t" in line.strip() or _AFTER_EMPTY_CELL.fullmatch(line))
        return "\t" if has_tabs else self.separator

    def _parse(self, text: str, delimiter: str) -> list[str]:
        """The cells of one row, or none if it is not valid CSV."""
        try:
            return next(csv.reader([text], self._csv[delimiter]))
        except csv.Error:
            return []

    def split(self, text: str, max_words: int = 0) -> list[str]:
        """The stripped cells. Where spaces separate them, cell number `max_words` is the rest of the line."""
        delimiter, has_extension = self.delimiter(text), self.separator == SPACES and "|" in text
        if has_extension:
            text = _EXTENSION.sub(lambda found: re.sub("[ \t]", _HIDDEN_SPACE, found[0]), text)
        text, max_words = (text.strip(), max_words) if delimiter == SPACES else (text, 0)
        cells = self._parse(text, delimiter)
        if (text and not cells) or 0 < max_words < len(cells):
            cells = list(self._split_cell_by_cell(text, delimiter, max_words))
        return list(map(str.strip, [cell.replace(_HIDDEN_SPACE, " ") for cell in cells] if has_extension else cells))

    def _split_cell_by_cell(self, text: str, delimiter: str, max_words: int) -> Iterator[str]:
        """Each cell is the fewest pieces of the line that csv reads as one, or else a piece with stray marks in it."""
        pieces = text.split(delimiter)
        while pieces:
            if max_words == 1:
                pieces = [delimiter.join(pieces)]
            runs = accumulate(pieces, lambda run, piece: run + delimiter + piece) if '"' in pieces[0] else ()
            readings = enumerate((self._parse(run.strip(), delimiter) for run in runs), 1)
            count, cells = next((reading for reading in readings if len(reading[1]) == 1), (0, pieces))
            if not count and "\n" in cells[0]:
                raise csv.Error("a line break is outside the quotation marks")
            if pieces[0] or delimiter != SPACES:
                yield cells[0]
                max_words -= 1
            del pieces[: count or 1]

    def count_lines(self, first: str, lines: Iterable[str]) -> int:
        """How many of `lines`, which start with `first`, the csv module takes for one row."""
        reader = csv.reader(islice(lines, MAX_CELL_LINES), self._csv[self.delimiter(first)], strict=False)
        next(reader)
        return reader.line_num

    def split_block(self, lines: list[str], width: int) -> list[str] | None:
        """All the cells of lines that have `width` each, much faster than `split`. None if any line differs."""
        delimiter = self.delimiter(lines[0])
        # The block is read as one long row, in which a cell of NUL stands for each line break.
        text = f"{delimiter}\0{delimiter}".join(lines)
        if self.separator == SPACES and ("|" in text or (delimiter == SPACES and "\t" in text)):
            return None
        cells = self._parse(text.strip(SPACES) if delimiter == SPACES else text, delimiter)
        breaks = slice(width, None, width + 1)
        are_in_step = cells[breaks].count("\0") == text.count("\0") == len(lines) - 1
        if not are_in_step or len(cells) != len(lines) * (width + 1) - 1:
            return None
        del cells[breaks]
        return cells


class TextRow(NamedTuple):
    line: int
    text: str  # several lines, if a quoted cell holds line breaks
    cells: list[str]  # without the empty ones at the end
    n_split: int  # the number of cells with those

    @property
    def next_line(self) -> int:
        return self.line + self.text.count("\n") + 1

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def starts_with_hash(self) -> bool:
        return bool(_STARTS_WITH_HASH.match(self.text))

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def quotes(self, cell: str) -> bool:
        """Whether this cell is in quotation marks."""
        return quote(cell) in self.text

    def is_comment(self, dialect: Dialect, width: int, is_on_top: bool = False) -> bool:
        """A line that starts with # is one, unless it reads as a whole row: "#1" may be an id, "#ff0000" a label."""
        if not self.starts_with_hash or self.cells[0][1:2].isdigit():
            return False
        if _PROSE_COMMENT.match(self.text) and (is_on_top or width == 1 or dialect.delimiter(self.text) == SPACES):
            return True
        return not len(self.cells) <= width <= self.n_split


class TableLayout(NamedTuple):
    """How a table is to be read."""

    dialect: Dialect
    first_line: int  # of the records
    width: int
    columns: tuple[int, ...]  # those to read; the first is never empty in a record
    is_record: Callable[[list[str]], bool]  # whether the cells in those columns look like a record's
    takes_rest: bool = False  # whether the last column is the rest of a line that spaces separate
    is_ragged: bool = False  # whether further cells are ignored
    hash_is_comment: bool = False  # whether no record can start with #
    kept: tuple[int, ...] = ()  # read after `columns`, though they do not tell a record

    def holds_record(self, cells: list[str]) -> bool:
        return len(cells) > max(self.columns) and self.is_record(cells)

    def is_comment(self, row: TextRow) -> bool:
        if self.hash_is_comment:
            return row.starts_with_hash
        if not row.is_comment(self.dialect, self.width):
            return False
        return bool(_PROSE_COMMENT.match(row.text)) or not self.holds_record(row.cells)  # a short row is a record too


class Records(NamedTuple):
    """A block of a file's records."""

    lines: np.ndarray
    columns: list[list[str]]
    share: float  # its fraction of the file, for progress


class TextTable:
    """A file's lines, from the next one to be read. More are fetched as they are needed."""

    def __init__(self, source: Source, options: TableOptions) -> None:
        self.source, self.options = source, options
        self.separator = None if options.separator is None else separator_of(options.separator)
        self._blocks, self._lines, self._number, self._share = source.text_blocks(), list[str](), 1, 0.0

    def __enter__(self) -> Self:
        if hint := _EXCEL_HINT.fullmatch(next(self._lines_from(0), "").replace('"', "")):
            self._lines[0], self.separator = "", self.separator or hint[1]
        return self

    def __exit__(self, *error: object) -> None:
        self._blocks.close()

    def _has_line(self, index: int) -> bool:
        while index >= len(self._lines) and (block := next(self._blocks, None)):
            self._lines += block[0].split("\n")[:-1]
            self._share += block[1]
        return index < len(self._lines)

    def _lines_from(self, index: int) -> Iterator[str]:
        while self._has_line(index):
            yield self._lines[index]
            index += 1

    def _drop_lines_before(self, number: int) -> None:
        del self._lines[: number - self._number]
        self._number = number

    def rows(self, dialect: Dialect, stop: float = float("inf"), max_words: int = 0) -> Iterator[TextRow]:
        """The rows that start within the next `stop` lines, empty ones too."""
        index = 0
        while index < stop and self._has_line(index):
            text, count = self._lines[index], 1
            cells = dialect.split(text, max_words)
            if '"' in text and '"' in "".join(cells) and not _PROSE_COMMENT.match(text):  # a quote may be open
                with suppress(csv.Error):  # the mark was a stray one
                    n_lines = dialect.count_lines(text, self._lines_from(index))
                    joined = "\n".join(self._lines[index : index + n_lines])
                    cells, text, count = dialect.split(joined, max_words), joined, n_lines
            n_split = len(cells)
            while cells and not cells[-1]:
                cells.pop()
            yield TextRow(self._number + index, text, cells, n_split)
            index += count

    def blocks(self, layout: TableLayout) -> Iterator[Records]:
        """The records, a block of the file at a time."""
        for row in self.rows(layout.dialect, layout.first_line - self._number):  # a header may swallow rows too
            self._refuse_two_readings(row, layout)
        self._drop_lines_before(layout.first_line)
        while self._has_line(0):
            lines, columns = self._plain_block(layout) or self._block_by_rows(layout)
            for cells in columns:
                require_text(self.source, lines, cells)
            share, self._share = self._share, 0.0
            yield Records(lines, list(map(unescape, columns)), share)

    def _plain_block(self, layout: TableLayout) -> tuple[np.ndarray, list[list[str]]] | None:
        """The records of the fetched lines, if each line is exactly one record."""
        if (cells := layout.dialect.split_block(self._lines, layout.width)) is None:
            return None
        columns = [list(map(str.strip, cells[at :: layout.width])) for at in layout.columns + layout.kept]
        may_have_comments = _HASH_AFTER_BREAK.search("\n" + "\n".join(cells[:: layout.width]))
        has_comments = may_have_comments and any(map(_STARTS_WITH_HASH.match, self._lines))
        if has_comments or not all(columns[0]):
            return None
        lines = np.arange(self._number, self._number + len(self._lines))
        self._drop_lines_before(self._number + len(lines))
        return lines, columns

    def _block_by_rows(self, layout: TableLayout) -> tuple[np.ndarray, list[list[str]]]:
        rows = list(self.rows(layout.dialect, len(self._lines), layout.width * layout.takes_rest))
        self._drop_lines_before(rows[-1].next_line)
        kept = []
        for row in rows:
            if "\n" in row.text:
                self._refuse_two_readings(row, layout)
            if row.cells and not ("#" in row.text and layout.is_comment(row)):
                if len(row.cells) != layout.width:
                    self._check_width(row, layout)
                kept.append(row)
        lines = np.array([row.line for row in kept], np.int64)
        return lines, [[row.cell(at) for row in kept] for at in layout.columns + layout.kept]

    def _refuse_two_readings(self, row: TextRow, layout: TableLayout) -> None:
        """A quoted cell of several lines may as well be several rows, two of which have a stray quotation mark."""
        lines = [layout.dialect.split(line) for line in row.text.split("\n") if line.strip()]
        if self.options.quotes or len(lines) < 2:
            return
        n_rows = sum(map(layout.holds_record, lines)) + layout.is_comment(row)
        if n_rows > 1 or all(len(cells) == layout.width for cells in lines):
            cause = (
                f"a quotation mark closes on line {row.next_line - 1}, so these lines may be one row or several; "
                "pass --quotes if they are one, or --no-quotes if the marks are text"
            )
            raise FileFormatError(self.source, row.line, cause)

    def _check_width(self, row: TextRow, layout: TableLayout) -> None:
        """A short row lacks its last cells. Between spaces, though, any cell may be the one that it lacks."""
        delimiter, n_cells = layout.dialect.delimiter(row.text), len(row.cells)
        fits_without_quotes = row.n_split < layout.width == row.text.count(delimiter) + 1
        may_be_shifted = 1 < row.n_split < layout.width and max(layout.columns + layout.kept) > 0
        if n_cells > layout.width and not layout.is_ragged:
            advice = f"put quotation marks around a value that has {layout.dialect.separator!r} in it"
        elif delimiter == SPACES and may_be_shifted and not layout.is_ragged:
            advice = "spaces cannot show an empty cell, so fill it in"
        elif delimiter != SPACES and fits_without_quotes and not self.options.quotes:
            advice = "pass --no-quotes if its quotation marks are text, or else --quotes"
        else:
            return
        cause = f"the row has {n_cells} cells where {layout.width} are expected; {advice}, or check --separator"
        raise FileFormatError(self.source, row.line, cause)
