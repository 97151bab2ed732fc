"""A file of ids: one to a line, a column of a table, or those of a file of molecules or of fingerprints."""

from collections.abc import Callable, Iterator

from ..data.ids import Ids
from .columns import ID_NAMES, Preview, name_ranks
from .fps import iter_fps
from .saved import is_library, load
from .sdf import SDF_SUFFIXES, sdf_blocks
from .smiles import LINE_SUFFIXES, smiles_blocks
from .source import FileFormatError, Source, format_suffix
from .tables import NO_SEPARATOR, SPACES, TableLayout, TableOptions, TextTable

NAMES = (*ID_NAMES, "hit")  # the last as `gpusim search` writes it


def _layout(table: TextTable, tell: Callable[[str], object]) -> TableLayout:
    """The column that is named like ids, or else whole lines, since an id may hold spaces and commas."""
    lines = Preview(table, NO_SEPARATOR)
    tables = [each for each in Preview.candidates(table) if each.separator != SPACES]
    for preview in [*sorted(tables, key=lambda each: -each.width), lines]:
        header = next((row for row in preview.rows if len(row.cells) > 1 or preview is lines), None)  # below any title
        if header and (ranks := name_ranks(names := preview.names_in(header), NAMES)):
            preview.header, preview.names, at = header, names, next(iter(ranks))
            if note := preview.note({"ids": at}, len(ranks) > 1):
                tell(note)
            return TableLayout(preview.dialect, preview.first_line, len(names), (at,), any)
    return TableLayout(lines.dialect, lines.first_line, 1, (0,), any)


def _id_blocks(source: Source, tell: Callable[[str], object]) -> Iterator[Ids]:
    suffix = format_suffix(source)
    if is_library(source):
        yield load(source).ids
    elif suffix == ".fps":
        yield from (piece.ids for piece in iter_fps(source))
    elif suffix in (*SDF_SUFFIXES, *LINE_SUFFIXES):
        is_sdf = suffix in SDF_SUFFIXES
        for block in sdf_blocks(source, None, (), tell) if is_sdf else smiles_blocks(source, TableOptions(), tell):
            ids = block.columns[1] if len(block.columns) > 1 else []
            yield ids if any(ids) or not len(block.lines) else None
    else:
        with TextTable(source, TableOptions()) as table:
            yield from (block.columns[0] for block in table.blocks(_layout(table, tell)))


def read_id_list(source: Source, tell: Callable[[str], object]) -> list[str]:
    """The ids as text, in the file's order. `tell` hears which column was taken, if there was a choice."""
    names = list[str]()
    for ids in _id_blocks(source, tell):
        if ids is None:
            raise FileFormatError(source, None, "its rows have no ids")
        names += filter(None, map(str, ids))
    return names
