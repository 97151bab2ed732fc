"""The records of a SMILES file: one molecule to a line, or a column of a table."""

import re
from collections.abc import Callable, Generator, Sequence
from functools import cache

from ..fingerprints.parsing import is_smiles, looks_like_smiles
from .columns import (
    ANY_ID_NAMES,
    ID_NAMES,
    NUMBER,
    Column,
    Preview,
    all_differ,
    are_numbers,
    best_ranked,
    given_name,
    listing,
    name_ranks,
    previews,
)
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
FLAG_LENGTH = 2  # "N" for no, or "B" for a class, is a molecule too
FEW_TIMES = 4  # a column with so many times fewer SMILES than another has words such as "CNS"
_FIRST_LETTERS = frozenset("[*BCNOPSFIbcnops")
_WORDS = re.compile(r"[^\W\d][\w .-]*")
_EXTENDED = re.compile(r"\S \|[^\s|][^|]*\|")  # a SMILES with a CXSMILES extension


def choose_ids(names: Sequence[str], columns: dict[int, list[str]], molecules: list[str]) -> tuple[int | None, int]:
    """Of the columns that are named like ids, the surest whose cells tell the molecules apart; and their number."""
    ranks = name_ranks(names, ANY_ID_NAMES)
    named = [at for at in ranks if at in columns and (any(columns[at]) or not molecules)]

    def differ(at: int) -> bool:
        owners = {molecule for molecule, name in zip(molecules, columns[at], strict=True) if name}
        return 2 * len(set(columns[at]) - {""}) > len(owners)

    telling = list(filter(differ, named))
    filled = [at for at in telling if 2 * sum(map(bool, columns[at])) >= len(molecules)]
    return next(iter(filled or telling or [at for at in named if ranks[at] < len(ID_NAMES)]), None), len(named)


def _are_distinct_words(cells: Sequence[str]) -> bool:
    """Whether a column of unknown name holds ids, and not measurements or classes."""
    return all(cells) and not any(map(NUMBER.fullmatch, cells)) and all_differ(cells)


class _SmilesReading:
    """A preview in one dialect, with the columns of it that hold molecules, and its header."""

    def __init__(
        self,
        preview: Preview,
        stated: TableOptions,
        given: tuple[Column | None, Column | None],
        parses: Callable[[str], bool],
    ) -> None:
        self.preview, (self.smiles_column, self.id_column) = preview, given
        # Among bare words, a name must be sure: it may as well be part of a title, or of a record with a bad SMILES.
        self._is_bare = preview.separator == SPACES or format_suffix(preview.source) in LINE_SUFFIXES
        self.found = self._molecule_rows(parses)
        self.header = None if stated.header is False else self._named_header() or self._unnamed_header()
        if stated.header and preview.rows:
            self.header = self.header or preview.first_whole_row()
        self.names = self._names(self.header) if self.header else []

    def _molecule_rows(self, parses: Callable[[str], bool]) -> dict[int, list[TextRow]]:
        """For each column that is mostly SMILES from its first one on, the rows that have one there."""
        found, rows = {}, self.preview.rows
        for at in sorted(
            {at for row in rows for at, cell in enumerate(row.cells) if cell[:1] in _FIRST_LETTERS and parses(cell)}
        ):
            hits = [row for row in rows if parses(row.cell(at))]
            if 2 * len(hits) >= sum(row.line >= hits[0].line and bool(row.cell(at)) for row in rows):
                found[at] = hits
        most = max(map(len, found.values()), default=0)
        return {at: hits for at, hits in found.items() if FEW_TIMES * len(hits) > most}

    @property
    def likely(self) -> list[int]:
        """The columns of molecules, less those of mere letters if there are others."""
        real = [at for at, rows in self.found.items() if any(len(row.cells[at]) > FLAG_LENGTH for row in rows)]
        return real or list(self.found)

    @property
    def _first_molecule(self) -> float:
        return min((self.found[at][0].line for at in self.likely), default=float("inf"))

    def _patterns(self) -> Sequence[str]:
        return given_name(self.smiles_column) or (*SURE_NAMES, VAGUE_NAME, *([] if self._is_bare else [ANY_NAME]))

    def _names(self, header: TextRow) -> list[str]:
        fits = 0 in self.likely or any(at in self.likely for at in name_ranks(header.cells, self._patterns()))
        return self.preview.names(header, may_be_short=not fits)

    def _named_header(self) -> TextRow | None:
        """The row that best names a SMILES column, above that column's molecules."""
        candidates, patterns, top = [], self._patterns(), self._first_molecule
        for row in self.preview.possible_headers():
            for at, rank in name_ranks(row.cells, patterns).items():
                if at in self.found and row.line < self.found[at][0].line:
                    candidates.append((0, rank, -row.line, row))
                elif at not in self.found and row.line < top and patterns[rank] != VAGUE_NAME:
                    candidates.append((1, rank, -row.line, row))
        return min(candidates)[-1] if candidates else None

    def _unnamed_header(self) -> TextRow | None:
        """The row above the first molecule, if its other cells show that it is no record with a bad SMILES."""
        top = self._first_molecule
        if not (self.found and (above := [row for row in self.preview.possible_headers() if row.line < top])):
            return None
        row, names = above[-1], self._names(above[-1])
        words = [at for at, name in enumerate(names) if _WORDS.fullmatch(name) and not looks_like_smiles(name)]
        id_names = given_name(self.id_column) or ((ID_NAMES[0], "name|title") if self._is_bare else ID_NAMES)
        tops_numbers = not self._is_bare and any(are_numbers(self.preview.column(at, row)) for at in words)
        if self.likely[0] and self.preview.is_frame_header(row):
            return row
        return row if self.likely[0] in words and (tops_numbers or name_ranks(names, id_names)) else None

    def fit(self) -> tuple[int, int, bool, int]:
        """How well this dialect fits. No separator is part of a SMILES, so a wrong one leaves few that parse."""
        named = name_ranks(self.names, self._patterns())
        is_sure = bool(name_ranks(self.names, given_name(self.smiles_column) or SURE_NAMES))
        sizes = {at: sum(len(row.cells[at]) for row in rows) for at, rows in self.found.items()}
        fits = [(2 if at in named else is_sure, len(self.found[at]), at == 0, sizes[at]) for at in self.likely]
        return max(fits, default=(is_sure, 0, bool(named), len(self.names)))

    def _smiles_at(self) -> tuple[int, bool]:
        """The column of SMILES, and whether it was a choice."""
        preview, names, likely = self.preview, self.names, self.likely
        if self.smiles_column is not None:
            return preview.given_column(self.smiles_column, "SMILES", self.header, names) or 0, False
        if self.header is None and (
            0 in likely or (not likely and (self._is_bare or all(row.starts_with_hash for row in preview.rows)))
        ):
            return 0, len(likely) > 1
        sure = name_ranks(names, SURE_NAMES)
        vague = {at: len(SURE_NAMES) - 1 for at in name_ranks(names, [VAGUE_NAME, OWN_NAME]) if at in likely}
        best = best_ranked(vague | sure) or likely or list(name_ranks(names, [ANY_NAME]))
        if len(best) == 1:
            return best[0], list(sure) != best or bool(set(likely) - set(best))
        if best:
            columns = listing([names[at] if at < len(names) else at + 1 for at in best])
            cause = f"the columns {columns} could each hold the SMILES"
        else:
            cause = f"no column is named SMILES or holds any, of {listing((self.header or preview.rows[0]).cells, 8)}"
        raise preview.error(self.header, f"{cause}; choose with --smiles-column, or check --separator")

    def _ids_at(self, at: int) -> tuple[int | None, bool]:
        """The column of ids, if any, and whether it was a choice."""
        preview, names = self.preview, self.names
        if self.id_column is not None:
            return preview.given_column(self.id_column, "id", self.header, names), False
        if self.header is None:
            return (0, preview.width > 2) if at else (1, False)
        unnamed = [other for other in range(len(names)) if len(names) == 2 or (other == 0 and not names[0])]
        wanted = {*unnamed, *name_ranks(names, ANY_ID_NAMES)} - {at}
        columns = {other: preview.column(other, self.header) for other in wanted}
        id_at, n_named = choose_ids(names, columns, preview.column(at, self.header))
        if id_at is not None:
            return id_at, n_named > 1
        if at == 0 and self._is_bare and preview.width > 1:
            return 1, len(names) > 2
        id_at = next((other for other in unnamed if other != at and _are_distinct_words(columns[other])), None)
        return id_at, id_at is not None or n_named > 0

    def layout(self) -> tuple[TableLayout, str | None]:
        """The layout, and what to tell the user if there was a choice."""
        preview, header, dialect, names = self.preview, self.header, self.preview.dialect, self.names
        at, chose_smiles = self._smiles_at()
        id_at, chose_ids = self._ids_at(at)
        columns = (at,) if id_at is None else (at, id_at)
        width = max(len(names) or preview.width, max(columns) + 1)
        # A list is a SMILES, an id, and then anything. Lists that were joined may have tabs here and spaces there.
        is_table = header is not None and (len(names) > 2 or not self._is_bare)
        is_list = columns == (0, 1) and self.id_column is None and not is_table
        if is_list and dialect.separator in ("\t", SPACES):
            dialect, width = Dialect(SPACES, dialect.quotes), 2
        layout = TableLayout(
            dialect,
            preview.first_line(header),
            width,
            columns,
            is_record=lambda cells: is_smiles(cells[at]),
            takes_rest=id_at == width - 1 and at < id_at and len(names) < 3,
            is_ragged=at == 0 and not is_table and (dialect.separator in ("\t", SPACES) or width > len(columns)),
            hash_is_comment=at == 0,
        )
        was_choice = chose_smiles or chose_ids or bool(header and len(names) > header.n_split)
        return layout, preview.note(header, names, {"SMILES": at, "ids": id_at}, was_choice)


def smiles_blocks(
    source: Source,
    stated: TableOptions,
    smiles_column: Column | None,
    id_column: Column | None,
    tell: Callable[[str], object],
) -> Generator[Records, None, None]:
    """Blocks of SMILES and, if the file has them, ids."""
    with TextTable(source, stated) as table:
        candidates, parses = previews(table), cache(is_smiles)
        if len(candidates) > 1 and any(_EXTENDED.search(row.text.partition('"')[0]) for row in candidates[-1].rows):
            candidates = [preview for preview in candidates if preview.separator != "|"]
        reading = max(
            (_SmilesReading(preview, stated, (smiles_column, id_column), parses) for preview in candidates),
            key=_SmilesReading.fit,
        )
        layout, note = reading.layout()
        if note:
            tell(note)
        yield from table.blocks(layout)
