"""Columns: their names, and what their cells look like."""

import re
from collections.abc import Sequence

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


def listing(texts: Sequence[object], limit: int = 5) -> str:
    """A few of the texts, for a message."""
    shown = ", ".join(repr(str(text)[:60]) for text in texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"


def all_differ(cells: Sequence[object]) -> bool:
    return len(set(cells)) == len(cells)


def are_numbers(cells: Sequence[str]) -> bool:
    return any(cells) and all(map(NUMBER.fullmatch, filter(None, cells)))


def are_distinct_words(cells: Sequence[str]) -> bool:
    """Whether a column of unknown name holds ids, and not measurements or classes."""
    return all(cells) and not any(map(NUMBER.fullmatch, cells)) and all_differ(cells)


def shape_of(cell: str) -> str:
    """What cells of one series share: "CHEMBL0" for "CHEMBL25"."""
    return "0" if NUMBER.fullmatch(cell) else re.sub(r"\d+", "0", cell)
