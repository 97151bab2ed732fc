"""The records of a SMILES file: one molecule to a line, or a column of a table."""

import re
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache

from ..data.columns import SMILES
from ..fingerprints.parsing import is_smiles, looks_like_smiles
from .columns import ID_NAMES, NUMBER, Preview, all_differ, are_numbers, best_ranked, given_name, listing, name_ranks
from .source import Source, format_suffix
from .tables import SPACES, Dialect, Records, TableLayout, TableOptions, TextRow, TextTable

LINE_SUFFIXES = (".smi", ".smiles", ".ism", ".can", ".cxsmiles")
SUFFIXES = (*LINE_SUFFIXES, ".csv", ".tsv", ".txt")
_STYLE = r"((canonical|can|connectivity|standardi[sz]ed|std|parent|rdkit|cx) ?)*"
# The surest first. An isomeric SMILES is the whole molecule, where PubChem's canonical one has no isotopes.
SURE_NAMES = ("smiles", rf"{_STYLE}iso(meric)? ?{_STYLE}smiles", f"{_STYLE}smiles|smi|smile")
VAGUE_NAME = r"(chemical )?structures?|mol|molecules?|compounds?|ligands?|drugs?"
ANY_NAME = r"(.* )?smiles( .*)?"
OWN_NAME = rf"(?!.*(scaffold|murcko|core|fragment|query|reference|neighbou?r|centroid)){ANY_NAME}"
ANY_ID_NAMES = (*ID_NAMES, r".* (id|name)")
FLAG_LENGTH = 2  # "N" for no, or "B" for a class, is a valid SMILES too
FEW_TIMES = 4  # a column with this many times fewer SMILES than another has words such as "CNS"
_FIRST_LETTERS = frozenset("[*BCNOPSFIbcnops")
_WORDS = re.compile(r"[^\W\d][\w .-]*")
_EXTENDED = re.compile(r"\S \|[^\s|][^|]*\|")  # a SMILES with a CXSMILES extension
_parses = lru_cache(maxsize=1024)(is_smiles)  # most cells are the same under several separators


def choose_ids(names: Sequence[str], columns: dict[int, list[str]], molecules: list[str]) -> tuple[int | None, int]:
    """Of the columns that are named like ids, the surest whose cells tell the molecules apart; and their number."""
    ranks = name_ranks(names, ANY_ID_NAMES)
    named = [at for at in ranks if at in columns and (any(columns[at]) or not molecules)]

    def mostly_differ(at: int) -> bool:
        with_id = {molecule for molecule, name in zip(molecules, columns[at], strict=True) if name}
        return 2 * len(set(columns[at]) - {""}) > len(with_id)

    distinct = list(filter(mostly_differ, named))
    filled = [at for at in distinct if 2 * sum(map(bool, columns[at])) >= len(molecules)]
    return next(iter(filled or distinct or [at for at in named if ranks[at] < len(ID_NAMES)]), None), len(named)


class _SmilesPreview(Preview):
    def __init__(self, table: TextTable, separator: str) -> None:
        super().__init__(table, separator)
        # Files such as these rarely have a header, so it takes a surer name to mark one.
        self._is_list = separator == SPACES or format_suffix(self.source) in LINE_SUFFIXES
        usual_names = (*SURE_NAMES, VAGUE_NAME, *([] if self._is_list else [ANY_NAME]))
        self._smiles_names, self._molecules = given_name(self.options.column) or usual_names, self._find_molecules()
        if self.options.header is not False:
            self.header = self._find_header() or (self.first_whole_row() if self.options.header else None)
        self.names = self._names_in(self.header) if self.header else []

    def _find_molecules(self) -> dict[int, list[TextRow]]:
        """For each column that is mostly SMILES from its first one on, the rows that have one there."""
        found, rows = {}, self.rows
        some = {at for row in rows for at, cell in enumerate(row.cells) if cell[:1] in _FIRST_LETTERS and _parses(cell)}
        for at in sorted(some):
            hits = [row for row in rows if _parses(row.cell(at))]
            if 2 * len(hits) >= sum(row.line >= hits[0].line and bool(row.cell(at)) for row in rows):
                found[at] = hits
        found = {at: hits for at, hits in found.items() if FEW_TIMES * len(hits) > max(map(len, found.values()))}
        long = {at: hits for at, hits in found.items() if any(len(row.cells[at]) > FLAG_LENGTH for row in hits)}
        return long or found

    def _names_in(self, header: TextRow) -> list[str]:
        is_aligned = any(at in self._molecules for at in (0, *name_ranks(header.cells, self._smiles_names)))
        return self.names_in(header, may_be_short=not is_aligned)

    def _find_header(self) -> TextRow | None:
        """Above the molecules, the row that best names a column of SMILES, or else the last if it is not a record."""
        top = min((rows[0].line for rows in self._molecules.values()), default=float("inf"))
        above = [row for row in self.possible_headers if row.line < top]
        named = [
            (at not in self._molecules, rank, -row.line, row)
            for row in above
            for at, rank in name_ranks(row.cells, self._smiles_names).items()
            if at in self._molecules or self._smiles_names[rank] != VAGUE_NAME
        ]
        if named or not (above and self._molecules):
            return min(named)[-1] if named else None
        # Only its other cells can tell a header from a record with a bad SMILES.
        row, names, smiles_at = above[-1], self._names_in(above[-1]), min(self._molecules)
        words = [at for at, name in enumerate(names) if _WORDS.fullmatch(name) and not looks_like_smiles(name)]
        id_names = given_name(self.options.id_column) or ((ID_NAMES[0], "name|title") if self._is_list else ID_NAMES)
        is_above_numbers = not self._is_list and any(are_numbers(self.column(at, row)) for at in words)
        is_header = smiles_at in words and (is_above_numbers or name_ranks(names, id_names))
        return row if is_header or (smiles_at and self.is_frame_header(row)) else None

    def fit(self) -> tuple[int, int, bool, int]:
        """How well this separator fits. None is part of a SMILES, so a wrong one leaves few cells that parse."""
        named = name_ranks(self.names, self._smiles_names)
        is_sure = bool(name_ranks(self.names, given_name(self.options.column) or SURE_NAMES))
        fits = [
            (2 if at in named else is_sure, len(rows), at == 0, sum(len(row.cells[at]) for row in rows))
            for at, rows in self._molecules.items()
        ]
        return max(fits, default=(is_sure, 0, bool(named), len(self.names)))

    def _smiles_column(self) -> tuple[int, bool]:
        """The column of SMILES, and whether it was a choice."""
        names, found = self.names, list(self._molecules)
        if self.options.column is not None:
            return self.given_column(self.options.column, "SMILES"), False
        is_first = 0 in found if found else self._is_list or all(row.starts_with_hash for row in self.rows)
        if self.header is None and is_first:
            return 0, len(found) > 1
        sure = name_ranks(names, SURE_NAMES)
        vague = {at: len(SURE_NAMES) - 1 for at in name_ranks(names, [VAGUE_NAME, OWN_NAME]) if at in found}
        if len(best := best_ranked(vague | sure) or found or list(name_ranks(names, [ANY_NAME]))) == 1:
            return best[0], list(sure) != best or bool(set(found) - set(best))
        cause = f"no column is named SMILES or holds any, of {listing((self.header or self.rows[0]).cells, 8)}"
        if best:
            columns = listing([names[at] if at < len(names) else at + 1 for at in best])
            cause = f"the columns {columns} could each hold the SMILES"
        raise self.error(f"{cause}; choose with --smiles-column, or check --separator")

    def _id_column(self, smiles_at: int) -> tuple[int | None, bool]:
        """The column of ids, if any, and whether it was a choice."""
        if self.options.id_column is not None:
            return self.given_ids(self.options.id_column), False
        if self.header is None:
            return (0, self.width > 2) if smiles_at else (1, False)
        names = self.names
        columns = {at: self.column(at, self.header) for at in range(len(names)) if at != smiles_at}
        id_at, n_named = choose_ids(names, columns, self.column(smiles_at, self.header))
        if id_at is not None:
            return id_at, n_named > 1
        if smiles_at == 0 and self._is_list and self.width > 1:
            return 1, len(names) > 2
        for at, cells in columns.items():  # distinct words are ids, where numbers may be measurements
            are_distinct_words = all(cells) and all_differ(cells) and not any(map(NUMBER.fullmatch, cells))
            if are_distinct_words and (len(names) == 2 or (at == 0 and not names[0])):
                return at, True
        return None, n_named > 0

    def _kept_column(self, name: str, smiles_at: int) -> int:
        is_smiles = name.lower() == SMILES and (name == SMILES or name not in self.names)
        return smiles_at if is_smiles or not self.rows else self.given_column(name, "kept")

    def layout(self, tell: Callable[[str], object]) -> TableLayout:
        at, chose_smiles = self._smiles_column()
        id_at, chose_ids = self._id_column(at)
        is_shifted = self.header is not None and len(self.names) > self.header.n_split
        if note := self.note({"SMILES": at, "ids": id_at}, chose_smiles or chose_ids or is_shifted):
            tell(note)
        columns, dialect = (at,) if id_at is None else (at, id_at), self.dialect
        kept = tuple(self._kept_column(name, at) for name in self.options.keep)
        width, is_spaced = max(len(self.names) or self.width, max(columns) + 1), self.separator in ("\t", SPACES)
        # A list is a SMILES, an id, and then anything. Lists that were joined may have tabs here and spaces there.
        is_list = at == 0 and (self.header is None or (self._is_list and len(self.names) < 3))
        if is_list and is_spaced and id_at == 1 and self.options.id_column is None and max(kept, default=0) < 2:
            dialect, width = Dialect(SPACES, dialect.quotes), 2
        return TableLayout(
            dialect,
            self.first_line,
            width,
            columns,
            is_record=lambda cells: is_smiles(cells[at]),
            takes_rest=id_at == width - 1 and at < id_at and len(self.names) < 3,
            is_ragged=is_list and (is_spaced or width > len(columns)),
            hash_is_comment=at == 0,
            kept=kept,
        )


def smiles_blocks(
    source: Source, options: TableOptions, tell: Callable[[str], object]
) -> Generator[Records, None, None]:
    """Blocks of SMILES, ids if the file has them, and kept columns. `tell` hears of any choice among columns."""
    with TextTable(source, options) as table:
        previews = _SmilesPreview.candidates(table)
        if len(previews) > 1 and any(_EXTENDED.search(row.text.partition('"')[0]) for row in previews[-1].rows):
            previews = [preview for preview in previews if preview.separator != "|"]
        yield from table.blocks(max(previews, key=_SmilesPreview.fit).layout(tell))
