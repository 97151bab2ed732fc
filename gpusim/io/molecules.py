"""Files of molecules as fingerprints, whole or a piece at a time; and the records of an SD file.

An SD record is a molfile, then data fields, then a line of $$$$. `smiles` finds the records of a SMILES file.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import accumulate, chain

import numpy as np

from ..data.fp_types import Recipe
from ..fingerprints.molecules import BATCH_SIZES, MoleculeRows, fingerprint_texts, joined
from ..fingerprints.parsing import MolfileParser, SmilesParser, TextParser
from ..runtime.limits import require_memory
from ..runtime.progress import ProgressOption, reporting
from ..runtime.threads import spans
from .columns import NO_COLUMN, PREVIEW_ROWS, columns_named, listing
from .fps import ID_BYTES
from .smiles import choose_ids, smiles_blocks
from .source import MAX_LINE_BYTES, FileFormatError, PathLike, Source, require_text
from .tables import Column, Records, TableOptions

SDF_SUFFIXES = (".sdf", ".sd", ".mol")
TITLE = "_Name"  # as RDKit calls a record's first line
TITLE_LINES = 3
_RECORD_END = re.compile(r"\n\$\$\$\$.*(?=\n)")
_MOLFILE_END = "\nM  END"
_COUNTS = re.compile(r"^[ \d]{6}.*[Vv][23]000\s*?$", re.MULTILINE)
_FIELD = re.compile(r"\n>[^<\n]*<(.+)>.*(?=\n(.*))")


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


def _id_field(source: Source, preview: list[tuple[str, str, str]], given: Column | None) -> tuple[str | None, bool]:
    """The field of ids, if any, and whether it was a choice: the title, unless a field tells more molecules apart."""
    records = [{TITLE: title} | _fields(data) for title, _, data in preview]
    names = list(dict.fromkeys(name for fields in records for name in fields))
    if given is not None:
        found = [0] if given == TITLE else [1 + at for at in columns_named(str(given), names[1:])]
        if not found and given != NO_COLUMN:
            raise FileFormatError(source, None, f"no data field is named {given!r}; there are {listing(names, 12)}")
        return names[found[0]] if found else None, False
    columns = {at: [fields.get(name, "") for fields in records] for at, name in enumerate(names)}
    at, _ = choose_ids(["id", *names[1:]], columns, [molfile for _, molfile, _ in preview])
    return names[at or 0], bool(at)


def sdf_blocks(
    source: Source, id_column: Column | None, tell: Callable[[str], object]
) -> Generator[Records, None, None]:
    """Blocks of molfiles and, unless the user wants none, ids."""
    field, is_settled = None, False
    for records, share in _sd_records(source):
        lines, parts = np.array([line for line, _ in records]), [_parts(source, *record) for record in records]
        if parts and not is_settled:
            (field, was_choice), is_settled = _id_field(source, parts[:PREVIEW_ROWS], id_column), True
            if was_choice:
                tell(f"ids from the field {field!r}")
        ids = [title if field == TITLE else _fields(data).get(field or "", "") for title, _, data in parts]
        require_text(source, lines, ids)
        yield Records(lines, [[molfile for _, molfile, _ in parts], ids], share)


OnInvalid = Callable[[FileFormatError], object] | None


class InvalidMoleculeError(FileFormatError):
    """A record that RDKit cannot turn into a molecule."""

    may_be_header = False


def _batches(blocks: Iterable[Records], size: int, sent: deque[Records]) -> Iterator[list[str]]:
    """The molecules' texts for the workers. Their lines and ids go to `sent`, in the same order."""
    for lines, (texts, *ids), share in blocks:
        for part in spans(len(lines), size):
            batch = texts[part]
            names = ids[0][part] if ids else [""] * len(batch)
            sent.append(Records(lines[part], [names], share * len(batch) / len(lines)))
            yield batch


class _Piece:
    """The molecules that have been read since the last piece was taken."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._has_numbers = recipe, False
        self.rows, self.ids, self.n_bytes = list[MoleculeRows](), list[str | int](), 0

    def take(self) -> MoleculeRows:
        """A molecule with no id gets its position, as "row_5" if "5" could be mistaken for one of the file's ids."""
        self._has_numbers = self._has_numbers or any(isinstance(name, str) and name.isdecimal() for name in self.ids)
        prefix = "row_" * self._has_numbers
        ids = [name if isinstance(name, str) else f"{prefix}{name}" for name in self.ids]
        rows = joined(self._recipe, self.rows, ids)
        self.rows, self.ids, self.n_bytes = [], [], 0
        return rows


def molecule_pieces(
    source: Source,
    blocks: Iterator[Records],
    parser: type[TextParser],
    recipe: Recipe,
    on_invalid: OnInvalid,
    progress: ProgressOption,
    chunk_bytes: float = math.inf,
) -> Iterator[MoleculeRows]:
    """The fingerprints of a file's records, in one or more pieces of about `chunk_bytes`."""
    sent, piece, position, n_read = deque[Records](), _Piece(recipe), 0, 0
    batches = fingerprint_texts(recipe, parser, _batches(blocks, BATCH_SIZES[recipe.kind], sent))
    with reporting(progress, "fingerprints") as advance, closing(batches):
        for rows, faults in batches:
            lines, (ids,), share = sent.popleft()
            for at, cause in faults.items():
                error = InvalidMoleculeError(source, lines[at], cause)
                error.may_be_header = parser is SmilesParser and position + at == 0
                if on_invalid is None:
                    raise error
                on_invalid(error)
            n_bytes = rows.nbytes + ID_BYTES * len(rows)
            if share and not position:
                advice = "Split the file, or save it as a library with `gpusim index`."
                require_memory(int(2 * min(chunk_bytes, n_bytes / share)), f"fingerprinting {source}", advice)
            if len(rows) and piece.n_bytes >= chunk_bytes:
                yield piece.take()
            piece.rows.append(rows)
            piece.ids += [name or position + at for at, name in enumerate(ids) if at not in faults]
            piece.n_bytes += n_bytes
            position, n_read = position + len(lines), n_read + len(rows)
            advance(share)
    if position and not n_read:
        raise FileFormatError(source, None, f"none of its {parser.noun} can be parsed; is it a file of molecules?")
    yield piece.take()


def _ignore_note(note: str) -> None:
    """Only the commands say which columns they took."""


def read_smiles(
    path: PathLike,
    *,
    fingerprint: str = "morgan",
    bits: int | None = None,
    radius: int | None = None,
    counts: bool = False,
    chirality: bool = False,
    features: bool = False,
    smiles_column: Column | None = None,
    id_column: Column | None = None,
    separator: str | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    on_invalid: OnInvalid = None,
    progress: ProgressOption = False,
) -> MoleculeRows:
    """Fingerprint the molecules of a SMILES file or table, gzipped or not. This needs the `rdkit` extra.

    The separator, the header and the columns are inferred and checked against the content, unless they are
    stated. A file that can be read in two ways is an error that names the option to give.
    Large files use a process for each of `get_num_threads()`.

    Parameters
    ----------
    path : path
        A file or a pipe, or "-" for standard input.
    fingerprint, bits, radius, counts, chirality, features
        As for `fingerprint_molecules`.
    smiles_column, id_column : str or int, optional
        A column's name, or its number from 1; for the ids also "none". A molecule with no id has its position
        among the molecules, from 0: "5", or "row_5" if other ids are numbers.
    separator : "tab", "comma", "semicolon", "space", "none" or a character, optional
    header : bool, optional
        Whether a row names the columns.
    quotes : bool, optional
        Whether quotation marks enclose cells, as in CSV, or are text.
    encoding : str, optional
        Of a file that is not UTF-8.
    on_invalid : callable, optional
        Called with the error for each SMILES that RDKit cannot parse, which is then left out. By default
        the first such error is raised.

    Examples
    --------
    >>> import gpusim.io, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "two.smi")
    ...     _ = path.write_text("CCO ethanol\\nCC(=O)O acetic acid\\n")
    ...     gpusim.io.read_smiles(path).ids
    ['ethanol', 'acetic acid']
    """
    recipe, source = Recipe.of(fingerprint, bits, radius, counts, chirality, features), Source.of(path, encoding)
    options = TableOptions(separator, header, quotes, smiles_column, id_column)
    with closing(smiles_blocks(source, options, _ignore_note)) as blocks:
        (rows,) = molecule_pieces(source, blocks, SmilesParser, recipe, on_invalid, progress)
    return rows


def read_sdf(
    path: PathLike,
    *,
    fingerprint: str = "morgan",
    bits: int | None = None,
    radius: int | None = None,
    counts: bool = False,
    chirality: bool = False,
    features: bool = False,
    id_column: str | None = None,
    encoding: str | None = None,
    on_invalid: OnInvalid = None,
    progress: ProgressOption = False,
) -> MoleculeRows:
    """Fingerprint the molecules of an SD file, gzipped or not, without their hydrogen atoms, as RDKit reads them.

    The options are those of `read_smiles`. `id_column` names a data field, or "_Name" for the records' titles. By
    default the ids are the titles, or, if those are blank or alike, a field that is named like an id.

    Examples
    --------
    >>> import gpusim, pathlib, tempfile
    >>> from rdkit import Chem
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "one.sdf")
    ...     _ = path.write_text(Chem.MolToMolBlock(Chem.MolFromSmiles("CCO ethanol")) + "$$$$\\n")
    ...     gpusim.read_sdf(path).ids
    ['ethanol']
    """
    recipe, source = Recipe.of(fingerprint, bits, radius, counts, chirality, features), Source.of(path, encoding)
    with closing(sdf_blocks(source, id_column, _ignore_note)) as blocks:
        (rows,) = molecule_pieces(source, blocks, MolfileParser, recipe, on_invalid, progress)
    return rows
