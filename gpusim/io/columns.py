"""What the readers of molecules and of labels share in choosing a layout: a table's first rows, and column names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from .output import quote
from .source import FileFormatError
from .tables import SPACES, Dialect, TextRow, TextTable

USUAL_SEPARATORS = ("\t", ";", ",", "|")
PREVIEW_ROWS = 200  # the rows that a layout is checked against
HEADER_ROWS = 50  # how far down a header may be
MAX_TOP_COMMENTS = 10_000

Column = str | int  # as a user gives it: a name, or a number from 1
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
ANY_ID_NAMES = (*ID_NAMES, r".* (id|name)")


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
    """The pattern of a user's column, if it can tell which row is the header: a number may as well be a cell."""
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


def is_quoted(cell: str, row: TextRow) -> bool:
    return quote(cell) in row.text


def _have_row_names(rows: list[TextRow]) -> bool:
    return all(row.cells[0].isdecimal() or is_quoted(row.cells[0], row) for row in rows)


class Preview:
    """A table's first rows under one separator, without empty rows and comments."""

    def __init__(self, table: TextTable, separator: str) -> None:
        self.source, self.separator = table.source, separator
        self.dialect = Dialect(separator, table.options.quotes is not False)
        rows, plain = list[TextRow](), list[TextRow]()
        for row in islice((row for row in table.rows(self.dialect) if row.cells), MAX_TOP_COMMENTS):
            rows.append(row)
            plain += [row] * (not row.starts_with_hash)
            if len(plain) == PREVIEW_ROWS:
                break
        widths, top = Counter(len(row.cells) for row in plain or rows), plain[0].line if plain else float("inf")
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        self.rows = [row for row in rows if not row.is_comment(self.dialect, self.width, row.line < top)]
        self._comment_above = [row for row in rows if self.rows and row.line < self.rows[0].line][-1:]

    def possible_headers(self) -> list[TextRow]:
        """The first rows, and a comment that is just above them, if it is as wide: "# id cluster"."""
        above = self._comment_above
        if above and self.separator == SPACES and above[0].cells[0] == "#":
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
        is_short = may_be_short and {row.n_split for row in rows} == {width} and any(self.column(width - 1, header))
        if is_short and self.dialect.delimiter(rows[0].text) == SPACES:  # a value may have a space in it instead
            is_short = _have_row_names(rows)
        if is_short and all_differ(self.column(0, header)):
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
        if len(found := columns_named(given, names)) > 1:
            raise self.error(header, f"{len(found)} columns are named {given!r}; give the {role} column's number")
        if found or (given == NO_COLUMN and role == "id"):
            return found[0] if found else None
        width = len(names) or self.width
        if str(given).isdecimal() and 1 <= int(given) <= width:
            return int(given) - 1
        has = f"the header has {listing(names, 12)}" if header else f"there is no header, and {width} columns"
        hint = ", numbered from 1" if str(given).isdecimal() else ""
        raise self.error(header, f"no {role} column is named {given!r}; {has}{hint}")

    def first_line(self, header: TextRow | None) -> int:
        """Where the records start."""
        return header.next_line if header else self.rows[0].line if self.rows else 1

    def note(
        self, header: TextRow | None, names: Sequence[str], columns: dict[str, int | None], was_choice: bool
    ) -> str | None:
        """Which columns were taken, for the user to check, if there was a choice or a title was skipped."""

        def place(at: int) -> str:
            return f"column {at + 1}" + (f" ({names[at][:60]!r})" if at < len(names) and names[at] else "")

        if not (
            was_choice or (header and any(row.line < header.line and not row.starts_with_hash for row in self.rows))
        ):
            return None
        parts = [f"no {role}" if at is None else f"{role} from {place(at)}" for role, at in columns.items()]
        return ", ".join([*parts, f"header on line {header.line}" if header else "no header"])


def previews(table: TextTable) -> list[Preview]:
    """Under the user's separator; or else under each usual one that occurs outside quotes, and last under spaces."""
    if table.separator:
        return [Preview(table, table.separator)]
    spaced = Preview(table, SPACES)
    rows = [row for row in spaced.rows if not row.starts_with_hash] or spaced.rows
    text = "".join(cell for row in rows for cell in row.cells if not is_quoted(cell, row))
    text += "\t" * any("\t" in row.text for row in rows)
    return [*(Preview(table, separator) for separator in USUAL_SEPARATORS if separator in text), spaced]
