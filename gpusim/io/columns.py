"""What the readers of molecules and of labels share in choosing a layout: a table's first rows, and column names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Self

from .source import FileFormatError
from .tables import SPACES, Column, Dialect, TextRow, TextTable

USUAL_SEPARATORS = ("\t", ";", ",", "|")
PREVIEW_ROWS = 200  # the rows that a layout is checked against
HEADER_ROWS = 50  # how far down a header may be
MAX_TOP_COMMENTS = 10_000

NO_COLUMN = "none"

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THING = r"(compound|cmpd|cpd|molecule|mol|ligand|drug|item|sample)"
# What a row only refers to. Its ids may all differ, and are still not the row's.
_OTHER_THING = r"(?!(.* )?(assay|target|plate|well|doc|document|source|src|cluster|scaffold|series|project|query) )"
# From the surest name for an id column to the least sure. They match the output of `plain_name`.
ID_NAMES = (
    rf"({_THING} ?)?(id|identifier)s?",
    rf"{_THING} .* (id|identifier)",
    rf"{_OTHER_THING}(.* )?(id|identifier|cid|{_THING}id|chemblid|zincid|idnumber)",
    rf"({_THING} ?)?(name|title)s?|{_THING}s?",
    rf"{_OTHER_THING}.* name|cas( ?(no|number|rn))?|inchi ?key|chembl|zinc",
)


def plain_name(cell: str) -> str:
    """A column's name as lower-case words: "molecule chembl id" for "Molecule_ChEMBL ID"."""
    return " ".join(re.findall(r"[^\W_]+", cell[:200].casefold()))


def name_ranks(names: Sequence[str], patterns: Sequence[str]) -> dict[int, int]:
    """For each column whose name matches any of `patterns`, the first that it does. The best come first."""
    plain, ranks = list(map(plain_name, names)), dict[int, int]()
    for rank, pattern in enumerate(map(re.compile, patterns)):
        ranks |= {at: rank for at, name in enumerate(plain) if at not in ranks and pattern.fullmatch(name)}
    return ranks


def best_ranked(ranks: dict[int, int]) -> list[int]:
    return [at for at, rank in ranks.items() if rank == min(ranks.values())]


def given_name(given: Column | None) -> list[str]:
    """The pattern for a column that the user gave by name. A number gives none, as it cannot mark the header."""
    is_name = isinstance(given, str) and not given.isdecimal() and given != NO_COLUMN and plain_name(given)
    return [re.escape(plain_name(str(given)))] if is_name else []


def columns_named(given: Column, names: Sequence[str]) -> list[int]:
    """The columns of exactly this name, or else those that differ from it only in case and punctuation."""
    plain = isinstance(given, str) and plain_name(given)
    exact = [at for at, name in enumerate(names) if name == given]
    return exact or [at for at, name in enumerate(names) if plain and plain_name(name) == plain]


def listing(texts: Sequence[object], limit: int = 5) -> str:
    """A few of the texts, for a message."""
    shown = ", ".join(repr(str(text)[:60]) for text in texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"


def all_differ(cells: Sequence[object]) -> bool:
    return len(set(cells)) == len(cells)


def are_numbers(cells: Sequence[str]) -> bool:
    return any(cells) and all(map(NUMBER.fullmatch, filter(None, cells)))


class Preview:
    """A table's first rows under one separator, without empty rows and comments.

    A subclass knows what the cells should hold. It finds the `header` and its `names`, and then chooses the columns.
    """

    header: TextRow | None = None
    names: Sequence[str] = ()

    def __init__(self, table: TextTable, separator: str) -> None:
        self.source, self.options, self.separator = table.source, table.options, separator
        self.dialect = Dialect(separator, table.options.quotes is not False)
        rows, plain = list[TextRow](), list[TextRow]()
        for row in islice((row for row in table.rows(self.dialect) if row.cells), MAX_TOP_COMMENTS):
            rows.append(row)
            plain += [] if row.starts_with_hash else [row]
            if len(plain) == PREVIEW_ROWS:
                break
        widths, top = Counter(len(row.cells) for row in plain or rows), plain[0].line if plain else float("inf")
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        self.rows = [row for row in rows if not row.is_comment(self.dialect, self.width, row.line < top)]
        # A comment just above the rows may be the header, if it is as wide: "# id cluster".
        comments = [row for row in rows if self.rows and row.line < self.rows[0].line][-1:]
        if comments and separator == SPACES and comments[0].cells[0] == "#":
            comments = [comments[0]._replace(cells=comments[0].cells[1:], n_split=comments[0].n_split - 1)]
        self.possible_headers = [row for row in comments if len(row.cells) == self.width] + self.rows[:HEADER_ROWS]

    @classmethod
    def candidates(cls, table: TextTable) -> list[Self]:
        """One for the user's separator; or else for each usual one that occurs outside quotes, and last for spaces."""
        if table.separator:
            return [cls(table, table.separator)]
        spaced = cls(table, SPACES)
        rows = [row for row in spaced.rows if not row.starts_with_hash] or spaced.rows
        text = "".join(cell for row in rows for cell in row.cells if not row.quotes(cell))
        text += "\t" * any("\t" in row.text for row in rows)
        return [*(cls(table, separator) for separator in USUAL_SEPARATORS if separator in text), spaced]

    def first_whole_row(self) -> TextRow | None:
        return next((row for row in self.rows if row.n_split >= self.width), None)

    def below(self, header: TextRow | None) -> list[TextRow]:
        return [row for row in self.rows if header is None or row.line > header.line]

    def column(self, at: int, header: TextRow | None) -> list[str]:
        return [row.cell(at) for row in self.below(header)]

    def _have_row_names(self, header: TextRow) -> bool:
        return all(row.cells[0].isdecimal() or row.quotes(row.cells[0]) for row in self.below(header))

    def names_in(self, header: TextRow, may_be_short: bool = True) -> list[str]:
        """A name for each column. R's `write.table` leaves out that of the first, which holds its rows' names."""
        rows, width = self.below(header), header.n_split + 1
        is_short = may_be_short and {row.n_split for row in rows} == {width} and any(self.column(width - 1, header))
        if is_short and self.dialect.delimiter(rows[0].text) == SPACES:  # a value may have a space in it instead
            is_short = self._have_row_names(header)
        if is_short and all_differ(self.column(0, header)):
            return ["", *header.cells]
        return header.cells + [""] * (min(header.n_split, self.width) - len(header.cells))

    def is_frame_header(self, row: TextRow) -> bool:
        """Whether a row leaves the first column unnamed, as pandas and R do with a data frame's index."""
        is_short = len(self.names_in(row)) > row.n_split and self._have_row_names(row)
        return is_short or (not row.cells[0] and all_differ(self.column(0, row)))

    def error(self, cause: str) -> FileFormatError:
        return FileFormatError(self.source, (self.header or self.rows[0]).line, cause)

    def given_column(self, given: Column, role: str) -> int:
        """The column that the user chose, by name or else by number."""
        if len(found := columns_named(given, self.names)) > 1:
            raise self.error(f"{len(found)} columns are named {given!r}; give the {role} column's number")
        width, is_number = len(self.names) or self.width, str(given).isdecimal()
        if found or (is_number and 1 <= int(given) <= width):
            return found[0] if found else int(given) - 1
        count = f"{width} column{'s' * (width != 1)}"
        has = f"the header has {listing(self.names, 12)}" if self.header else f"there is no header, and {count}"
        raise self.error(f"no {role} column is named {given!r}; {has}{', numbered from 1' * is_number}")

    def given_ids(self, given: Column) -> int | None:
        return None if given == NO_COLUMN and not columns_named(given, self.names) else self.given_column(given, "id")

    @property
    def first_line(self) -> int:
        """Where the records start."""
        return self.header.next_line if self.header else self.rows[0].line if self.rows else 1

    def note(self, columns: dict[str, int | None], was_choice: bool) -> str | None:
        """Which columns were taken, for the user to check, if there was a choice or a title was skipped."""

        def place(at: int) -> str:
            return f"column {at + 1}" + (f" ({self.names[at][:60]!r})" if any(self.names[at : at + 1]) else "")

        header = self.header
        has_title = header and any(row.line < header.line and not row.starts_with_hash for row in self.rows)
        parts = [f"no {role}" if at is None else f"{role} from {place(at)}" for role, at in columns.items()]
        parts.append(f"header on line {header.line}" if header else "no header")
        return ", ".join(parts) if was_choice or has_title else None
