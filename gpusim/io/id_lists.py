"""A file of ids: one to a line, a column of a table, or those of a SMILES file."""

from collections.abc import Callable

from .columns import ID_NAMES, Preview, name_ranks
from .smiles import LINE_SUFFIXES, smiles_blocks
from .source import FileFormatError, Source, format_suffix
from .tables import NO_SEPARATOR, SPACES, TableLayout, TableOptions, TextTable

NAMES = (*ID_NAMES, "hit")  # the last as `gpusim search` writes it


def _layout(table: TextTable, tell: Callable[[str], object]) -> TableLayout:
    """The column that is named like ids, or else whole lines, since an id may hold spaces and commas."""
    lines = Preview(table, NO_SEPARATOR)
    tables = [each for each in Preview.candidates(table) if each.separator != SPACES and each.width > 1]
    for preview in [*sorted(tables, key=lambda each: -each.width), lines]:
        header = preview.first_whole_row()
        if header and (ranks := name_ranks(names := preview.names_in(header), NAMES)):
            preview.header, preview.names, at = header, names, next(iter(ranks))
            if note := preview.note({"ids": at}, len(ranks) > 1):
                tell(note)
            return TableLayout(preview.dialect, preview.first_line, len(names), (at,), any)
    return TableLayout(lines.dialect, lines.first_line, 1, (0,), any)


def read_id_list(source: Source, tell: Callable[[str], object]) -> list[str]:
    """The ids, in the file's order. `tell` hears which column was taken, if there was a choice."""
    if format_suffix(source) in LINE_SUFFIXES:
        blocks = list(smiles_blocks(source, TableOptions(), tell))
        ids = [name for block in blocks for column in block.columns[1:] for name in column if name]
        if not ids and any(len(block.lines) for block in blocks):
            raise FileFormatError(source, None, "its molecules have no ids")
        return ids
    with TextTable(source, TableOptions()) as table:
        return [name for block in table.blocks(_layout(table, tell)) for name in block.columns[0] if name]
