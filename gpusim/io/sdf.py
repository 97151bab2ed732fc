"""The records of an SD file. Each is a molfile, then data fields, then a line of $$$$."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import accumulate, chain

import numpy as np

from ..data.columns import SMILES
from .columns import NO_COLUMN, PREVIEW_ROWS, columns_named, listing
from .smiles import choose_ids
from .source import MAX_LINE_BYTES, FileFormatError, Source, require_text
from .tables import Column, Records

SDF_SUFFIXES = (".sdf", ".sd", ".mol")
TITLE = "_Name"  # as RDKit calls a record's first line
TITLE_LINES = 3
_RECORD_END = re.compile(r"\n\$\$\$\$.*(?=\n)")
_MOLFILE_END = "\nM  END"
_COUNTS = re.compile(r"^[ \d]{6}.*[Vv][23]000\s*?$", re.MULTILINE)
_FIELD = re.compile(r"\n>[^<\n]*<(.+)>.*(?=\n(.*(?:(?<!\n)\n(?!>[^<\n]*<.+>).*\S.*)*))")  # its name, and its lines


def starts_like_sdf(lines: list[str]) -> bool:
    return any(map(_COUNTS.match, lines[:20]))


def _sd_records(source: Source) -> Iterator[tuple[list[tuple[int, str]], float]]:
    """Blocks of records with their line numbers, the first block large enough to choose the ids by.

    A record's text starts with the line break before it.
    """
    waiting, number, waiting_share, n_ended = ["\n"], 1, 0.0, 0
    for text, share in chain(source.text_blocks(), [("", 0.0)]):
        waiting.append(text)
        waiting_share, n_ended = waiting_share + share, n_ended + (n_new := text.count("$$$$"))
        is_full = sum(map(len, waiting)) > MAX_LINE_BYTES
        if not text or (n_new and (n_ended >= PREVIEW_ROWS or is_full)):
            *records, rest = _RECORD_END.split("".join(waiting))
            *lines, number = accumulate((record.count("\n") + 1 for record in records), initial=number)
            if not text and rest.strip():
                _require_lone_molfile(source, number, rest)
                lines, records = [number], [rest]
            yield [pair for pair in zip(lines, records, strict=True) if pair[1].strip()], waiting_share
            waiting, waiting_share = [rest], 0.0
        elif is_full:
            raise FileFormatError(source, number, f"a record is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")


def _require_lone_molfile(source: Source, line: int, record: str) -> None:
    """Only a file's one record may lack its $$$$, as a .mol file's does, and not in the middle of a data field."""
    data = record.partition(_MOLFILE_END)[2]
    if line > 1 or (data.strip() and not data.endswith("\n\n")):
        cause = "the last record does not end in $$$$, so the file may be cut short; copy it again, or add that line"
        raise FileFormatError(source, line, cause)


def _parts(source: Source, line: int, record: str) -> tuple[str, str, str]:
    """A record's title, its molfile and its data. Editors add and strip the empty lines that it may start with."""
    molfile, end, data = record[1:].partition(_MOLFILE_END)
    if _MOLFILE_END in data and _COUNTS.search(data):
        raise FileFormatError(source, line, "the record holds two molecules; put a line of $$$$ after each")
    *top, body = molfile.split("\n", TITLE_LINES)
    if not _COUNTS.match(body) and (counts := _COUNTS.search(molfile)):
        top, body = molfile[: counts.start()].split("\n")[:-1], molfile[counts.start() :]
        while len(top) > TITLE_LINES and not top[0].strip():
            del top[0]
    top = [""] * (TITLE_LINES - len(top)) + top
    # RDKit reads the second line, for whether the coordinates are 3-D.
    text = f"\n{top[1]}\n\n{body}{end}\n"
    return top[0].strip(), text if text.isascii() else text.encode("ascii", "replace").decode(), data


def _fields(data: str) -> dict[str, str]:
    return {name: value.strip() for name, value in _FIELD.findall(data)}


def _first_line(value: str) -> str:
    return value.partition("\n")[0].rstrip()


def _kept_field(source: Source, name: str, names: list[str]) -> str | None:
    """The field that the user named, of those in the first records or else in the whole file. None is the SMILES."""
    if name.lower() == SMILES and (name == SMILES or name not in names):
        return None
    if not columns_named(name, names) and source.is_file:
        blocks = Source(source.path, source.encoding).text_blocks()
        names = list(dict.fromkeys(chain(names, (field for text, _ in blocks for field in _fields(f"\n{text}")))))
    if len(found := columns_named(name, names)) != 1:
        which = "several data fields are" if found else "no data field is"
        raise FileFormatError(source, None, f"{which} named {name!r}; there are {listing(names, 12)}")
    return names[found[0]]


def _id_field(source: Source, preview: list[tuple[str, str, str]], given: Column | None) -> tuple[str | None, bool]:
    """The field of ids, if any, and whether it was a choice: the title, unless a field tells more molecules apart."""
    records = [{TITLE: title} | _fields(data) for title, _, data in preview]
    names = list(dict.fromkeys(name for fields in records for name in fields))
    if given is not None:
        found = [0] if given == TITLE else [1 + at for at in columns_named(str(given), names[1:])]
        if not found and given != NO_COLUMN:
            raise FileFormatError(source, None, f"no data field is named {given!r}; there are {listing(names, 12)}")
        return names[found[0]] if found else None, False
    columns = {at: [_first_line(fields.get(name, "")) for fields in records] for at, name in enumerate(names)}
    at, _ = choose_ids(["id", *names[1:]], columns, [molfile for _, molfile, _ in preview])
    return names[at or 0], bool(at)


def sdf_blocks(
    source: Source, id_column: Column | None, keep: Sequence[str], tell: Callable[[str], object]
) -> Generator[Records, None, None]:
    """Blocks of molfiles, ids and kept fields. Kept SMILES are left to the parser, and have no cells."""
    field, kept, is_settled = None, list[str | None](), False
    for records, share in _sd_records(source):
        lines, parts = np.array([line for line, _ in records]), [_parts(source, *record) for record in records]
        if parts and not is_settled:
            (field, was_choice), is_settled = _id_field(source, parts[:PREVIEW_ROWS], id_column), True
            if was_choice:
                tell(f"ids from the field {field!r}")
            names = list(dict.fromkeys(chain([TITLE], *(_fields(data) for _, _, data in parts))))
            kept = [_kept_field(source, name, names) for name in keep]
        has_fields = {field, *kept} - {TITLE, None}
        values = [{TITLE: title, **(_fields(data) if has_fields else {})} for title, _, data in parts]
        ids = [_first_line(record.get(field or "", "")) for record in values]
        columns = [[record.get(name, "") for record in values] if name else [] for name in kept]
        for cells in (ids, *columns):
            require_text(source, lines, cells)
        yield Records(lines, [[molfile for _, molfile, _ in parts], ids, *columns], share)
