"""The records of an SD file: a molfile, then data fields, then a line of $$$$."""

import re
from collections.abc import Callable, Generator, Iterator
from itertools import accumulate, chain

from .columns import NO_COLUMN, Column, listing, plain_name
from .smiles import choose_ids
from .source import MAX_LINE_BYTES, FileFormatError, Source, require_text
from .tables import HEAD_ROWS, Records

SUFFIXES = (".sdf", ".sd", ".mol")
TITLE = "_Name"  # as RDKit calls a record's first line
TITLE_LINES = 3
_RECORD_END = re.compile(r"\n\$\$\$\$.*(?=\n)")
_FILE_END = "$$$$\n"  # the last record may lack it
_MOLFILE_END = "\nM  END"
_COUNTS = re.compile(r"^[ \d]{6}.*[Vv][23]000\s*?$", re.MULTILINE)
_FIELD = re.compile(r"\n>[^<\n]*<(.+)>.*(?=\n(.*))")


def starts_like_sdf(lines: list[str]) -> bool:
    return any(map(_COUNTS.match, lines[:20]))


def _records(source: Source) -> Iterator[tuple[list[tuple[int, str]], float]]:
    """Blocks of records with their first lines, the first block large enough to choose the ids by.

    A record's text starts with the line break before it.
    """
    waiting, number, waiting_share, n_ended = ["\n"], 1, 0.0, 0
    for text, share in chain(source.text_blocks(), [(_FILE_END, 0.0)]):
        waiting.append(text)
        waiting_share, n_ended = waiting_share + share, n_ended + (n_new := text.count("$$$$"))
        is_full = sum(map(len, waiting)) > MAX_LINE_BYTES
        if n_new and (n_ended >= HEAD_ROWS or is_full or text is _FILE_END):
            *records, rest = _RECORD_END.split("".join(waiting))
            *lines, number = accumulate((record.count("\n") + 1 for record in records), initial=number)
            yield [pair for pair in zip(lines, records, strict=True) if pair[1].strip()], waiting_share
            waiting, waiting_share = [rest], 0.0
        elif is_full:
            raise FileFormatError(source, number, f"a record is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")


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


def _id_field(source: Source, head: list[tuple[str, str, str]], given: Column | None) -> tuple[str | None, bool]:
    """The field of ids, if any, and whether it was a choice: the title, unless a field tells more molecules apart."""
    records = [{TITLE: title} | _fields(data) for title, _, data in head]
    names = list(dict.fromkeys(name for fields in records for name in fields))
    if given is not None:
        found = [name for name in names if name == given]
        found = found or [name for name in names[1:] if plain_name(name) == plain_name(str(given))]
        if not found and given != NO_COLUMN:
            raise FileFormatError(source, None, f"no data field is named {given!r}; there are {listing(names, 12)}")
        return found[0] if found else None, False
    columns = {at: [fields.get(name, "") for fields in records] for at, name in enumerate(names)}
    at, _ = choose_ids(["id", *names[1:]], columns, [molfile for _, molfile, _ in head])
    return names[at or 0], bool(at)


def sdf_blocks(
    source: Source, id_column: Column | None, tell: Callable[[str], object]
) -> Generator[Records, None, None]:
    """Blocks of molfiles and, unless the user wants none, ids."""
    field, is_settled = None, False
    for records, share in _records(source):
        lines, parts = [line for line, _ in records], [_parts(source, *record) for record in records]
        if parts and not is_settled:
            (field, was_choice), is_settled = _id_field(source, parts[:HEAD_ROWS], id_column), True
            if was_choice:
                tell(f"ids from the field {field!r}")
        ids = [title if field == TITLE else _fields(data).get(field or "", "") for title, _, data in parts]
        require_text(source, lines, ids)
        yield Records(lines, [[molfile for _, molfile, _ in parts], ids], share)
