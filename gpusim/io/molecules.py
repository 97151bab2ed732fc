"""Files of molecules as fingerprints, whole or a piece at a time. `smiles` and `sdf` find their records."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

from ..data.columns import Cells, Columns
from ..data.fp_types import Recipe
from ..fingerprints.molecules import BATCH_SIZES, MoleculeRows, fingerprint_texts, joined
from ..fingerprints.parsing import SmilesParser, TextParser, molfile_parser
from ..runtime.limits import require_memory
from ..runtime.progress import ProgressOption, reporting
from ..runtime.threads import spans
from .fps import ID_BYTES
from .sdf import sdf_blocks
from .smiles import smiles_blocks
from .source import FileFormatError, PathLike, Source
from .tables import Column, Records, TableOptions

OnInvalid = Callable[[FileFormatError], object] | None


class InvalidMoleculeError(FileFormatError):
    """A record that RDKit cannot turn into a molecule."""

    may_be_header = False


def _batches(blocks: Iterable[Records], size: int, n_kept: int, sent: deque[Records]) -> Iterator[list[str]]:
    """The molecules' texts for the workers. Their lines, ids and kept cells go to `sent`, in the same order."""
    for lines, (texts, *others), share in blocks:
        for part in spans(len(lines), size):
            batch = texts[part]
            no_ids = [[""] * len(batch)] * (len(others) == n_kept)
            columns = no_ids + [cells[part] for cells in others]
            sent.append(Records(lines[part], columns, share * len(batch) / len(lines)))
            yield batch


class _Piece:
    """The molecules that have been read since the last piece was taken."""

    def __init__(self, recipe: Recipe, keep: Sequence[str]) -> None:
        self._recipe, self._has_numbers = recipe, False
        self.rows, self.ids, self.n_bytes = list[MoleculeRows](), list[str | int](), 0
        self.cells: dict[str, list[str]] = {name: [] for name in keep}

    def take(self) -> MoleculeRows:
        """A molecule with no id gets its position, as "row_5" if "5" could be mistaken for one of the file's ids."""
        self._has_numbers = self._has_numbers or any(isinstance(name, str) and name.isdecimal() for name in self.ids)
        prefix = "row_" * self._has_numbers
        ids = [name if isinstance(name, str) else f"{prefix}{name}" for name in self.ids]
        rows = joined(self._recipe, self.rows, ids)
        rows.columns = Columns({name: Cells.of(cells) for name, cells in self.cells.items()})
        self.rows, self.ids, self.n_bytes, self.cells = [], [], 0, {name: [] for name in self.cells}
        return rows


def molecule_pieces(
    source: Source,
    blocks: Iterator[Records],
    parser: type[TextParser],
    recipe: Recipe,
    keep: Sequence[str],
    on_invalid: OnInvalid,
    progress: ProgressOption,
    chunk_bytes: float = math.inf,
) -> Iterator[MoleculeRows]:
    """The fingerprints of a file's records, in one or more pieces of about `chunk_bytes`."""
    sent, piece, position, n_read = deque[Records](), _Piece(recipe, keep), 0, 0
    batches = fingerprint_texts(recipe, parser, _batches(blocks, BATCH_SIZES[recipe.kind], len(keep), sent))
    with reporting(progress, "fingerprints") as advance, closing(batches):
        for rows, faults, smiles in batches:
            lines, (ids, *kept), share = sent.popleft()
            for at, cause in faults.items():
                error = InvalidMoleculeError(source, lines[at], cause)
                error.may_be_header = parser is SmilesParser and position + at == 0
                if on_invalid is None:
                    raise error
                on_invalid(error)
            n_characters = sum(sum(map(len, cells)) for cells in (smiles, *kept))
            n_bytes = rows.nbytes + ID_BYTES * len(rows) * (1 + len(keep)) + n_characters
            if share and not position:
                advice = "Split the file, or save it as a library with `gpusim index`."
                require_memory(int(2 * min(chunk_bytes, n_bytes / share)), f"fingerprinting {source}", advice)
            if len(rows) and piece.n_bytes >= chunk_bytes:
                yield piece.take()
            piece.rows.append(rows)
            piece.ids += [name or position + at for at, name in enumerate(ids) if at not in faults]
            for name, cells in zip(keep, kept, strict=True):
                piece.cells[name] += [cell for at, cell in enumerate(cells) if at not in faults] if cells else smiles
            piece.n_bytes += n_bytes
            position, n_read = position + len(lines), n_read + len(rows)
            advance(share)
    if position and not n_read:
        raise FileFormatError(source, None, f"none of its {parser.noun} can be parsed; is it a file of molecules?")
    yield piece.take()


def _ignore_note(note: str) -> None:
    """Only the commands say which columns they took."""


def kept_names(keep: Iterable[str] | str | None) -> list[str]:
    names = [keep] if isinstance(keep, str) else [] if keep is None else list(keep)
    if not all(isinstance(name, str | int) for name in names):
        raise TypeError(f"keep must list the names of columns, not {keep!r:.60}")
    return list(dict.fromkeys(map(str, names)))


def _whole(pieces: Iterable[MoleculeRows]) -> MoleculeRows:
    """The one piece of a file, whose columns' types are now settled."""
    (rows,) = pieces
    return rows.labelled(rows.ids, Columns(dict(rows.columns)))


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
    keep: Iterable[str] | str | None = None,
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
    keep : names of columns
        These travel with the rows, in `.columns`. "smiles" is the molecules' SMILES, whatever the file calls them.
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
    options = TableOptions(separator, header, quotes, smiles_column, id_column, keep := kept_names(keep))
    with closing(smiles_blocks(source, options, _ignore_note)) as blocks:
        return _whole(molecule_pieces(source, blocks, SmilesParser, recipe, keep, on_invalid, progress))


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
    keep: Iterable[str] | str | None = None,
    encoding: str | None = None,
    on_invalid: OnInvalid = None,
    progress: ProgressOption = False,
) -> MoleculeRows:
    """Fingerprint the molecules of an SD file, gzipped or not, without their hydrogen atoms, as RDKit reads them.

    The options are those of `read_smiles`. `id_column` names a data field, or "_Name" for the records' titles. By
    default the ids are the titles, or, if those are blank or alike, a field that is named like an id. `keep` names
    data fields too, and "smiles" is RDKit's canonical SMILES of each record.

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
    keep = kept_names(keep)
    with closing(sdf_blocks(source, id_column, keep, _ignore_note)) as blocks:
        return _whole(molecule_pieces(source, blocks, molfile_parser(keep), recipe, keep, on_invalid, progress))
