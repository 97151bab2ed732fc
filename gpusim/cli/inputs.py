"""A command's vector files and pipes, whatever their format, as rows with ids."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import click
import numpy as np

from ..data.columns import NO_COLUMNS, Cells, Columns, text_column
from ..data.container import Container
from ..data.fp_types import KINDS, Recipe
from ..data.ids import IdSet, ids_at
from ..fingerprints import CountFingerprints
from ..fingerprints.molecules import MoleculeRows, fingerprint_list, recipe_for
from ..fingerprints.parsing import SmilesParser, molfile_parser
from ..io import FileFormatError, fps, load, sdf, smiles
from ..io.columns import columns_named
from ..io.molecules import molecule_pieces
from ..io.saved import manifest_of
from ..io.source import NPY_MAGIC, Source, format_suffix, read_array
from ..io.tables import TableOptions
from ..metrics import MetricOption, resolve
from ..rows import Vectors, as_operands
from ..runtime.threads import spans
from .options import bundle, table_options
from .outputs import show_progress

SUFFIXES = {
    "smiles": smiles.SUFFIXES,
    "sdf": sdf.SDF_SUFFIXES,
    "fps": (".fps",),
    "npy": (".npy",),
    "gpusim": (".gpusim",),
}
MOLECULES = ("smiles", "sdf")
RECIPE_OPTIONS = ("fingerprint", "bits", "radius", "counts", "chirality", "features")
# The formats that each option applies to.
OPTION_FORMATS = {
    **dict.fromkeys((*RECIPE_OPTIONS, "id_column", "skip_invalid"), MOLECULES),
    **dict.fromkeys(("smiles_column", "separator", "header", "quotes"), ("smiles",)),
    "encoding": (*MOLECULES, "fps"),
}

# Commands take these as `**reading`, and hand them to `InputFiles`.
input_options = bundle(
    click.option(
        "--fingerprint",
        type=click.Choice(KINDS, case_sensitive=False),
        help="The fingerprint to make of molecules.  [default: that of the other files, else morgan]",
    ),
    click.option("--bits", type=click.IntRange(min=0), help="Width of the fingerprints.  [default: 2048]"),
    click.option("--radius", type=click.IntRange(min=0), help="Radius of Morgan fingerprints.  [default: 2]"),
    click.option("--counts", flag_value=True, default=None, help="Count each feature; with --bits 0, unfolded."),
    click.option("--chirality", flag_value=True, default=None, help="Tell stereoisomers apart."),
    click.option("--features", flag_value=True, default=None, help="Morgan fingerprints of features: FCFP."),
    click.option("--smiles-column", metavar="COLUMN", help="The column of SMILES: its name, or its number from 1."),
    click.option("--id-column", metavar="COLUMN", help="The column or SDF field of ids, or none."),
    click.option("--skip-invalid", flag_value=True, default=None, help="Report and leave out invalid molecules."),
    table_options(),
    click.option(
        "--format",
        type=click.Choice(list(SUFFIXES), case_sensitive=False),
        help="Of a pipe, or of a file whose name does not tell it.",
    ),
)


class VectorFile(NamedTuple):
    path: str
    rows: Container | np.ndarray

    @property
    def ids(self) -> np.ndarray:
        """The file's own ids, or else its row numbers."""
        return self.ids_at(np.arange(len(self.rows)))

    @property
    def sample(self) -> Container | np.ndarray:
        """Enough of the rows to tell whether they can be compared. Of a saved library, this reads none."""
        return self.rows[: 0 if isinstance(self.rows, MoleculeRows) else 1]

    @property
    def columns(self) -> Columns:
        return self.rows.columns if isinstance(self.rows, Container) else NO_COLUMNS

    def keeping(self, names: Sequence[str]) -> "VectorFile":
        """The same rows with only these columns."""
        return self._replace(rows=with_only(self.rows, names, self.path)) if isinstance(self.rows, Container) else self

    def bare(self) -> "VectorFile":
        """The same rows without ids or columns, which indexing would read."""
        return self._replace(rows=self.rows.without_ids()) if isinstance(self.rows, Container) else self

    def rows_with(self, wanted: IdSet) -> tuple[np.ndarray, np.ndarray]:
        """`IdSet.rows_in`, for the ids as commands write them."""
        ids = getattr(self.rows, "ids", None) or range(len(self.rows))
        return wanted.rows_in(ids, as_text=bool(ids) and not isinstance(ids[0], str))

    def ids_at(self, indices: np.ndarray) -> np.ndarray:
        """Some rows' ids. A saved library reads only those."""
        if (ids := getattr(self.rows, "ids", None)) is None:
            return indices
        if len(indices) < len(ids):
            return text_column(list(map(str, ids_at(ids, indices))))
        return text_column(list(map(str, ids)))[indices]


def _require_comparable(x: VectorFile, y: VectorFile, metric: MetricOption) -> None:
    counted, other = sorted((x, y), key=lambda file: not isinstance(file.rows, CountFingerprints))
    if isinstance(counted.rows, CountFingerprints) > isinstance(other.rows, CountFingerprints) and len(other.rows):
        raise ValueError(f"{counted.path} holds count fingerprints, and {other.path} does not; make both the same way")
    as_operands(x.sample, y.sample, resolve(metric), (x.path, y.path))


def numbered(pieces: Iterable[VectorFile]) -> Iterator[VectorFile]:
    """The pieces of a library, as containers with ids. Rows that have none are counted through all the pieces."""
    start = 0
    for path, rows in pieces:
        numbers, start = range(start, start + len(rows)), start + len(rows)
        container = Vectors.borrowed(rows, path) if isinstance(rows, np.ndarray) else rows
        yield VectorFile(path, container.labelled(numbers, container.columns) if container.ids is None else container)


def concatenated(files: Sequence[VectorFile]) -> VectorFile:
    """The rows of `numbered` files, in one container."""
    metric = resolve("tanimoto")  # any metric that accepts every kind of row would do
    filled = [file for file in files if len(file.rows)] or files[:1]
    for file in filled:
        _require_comparable(filled[0], file, metric)
    parts: list[Any] = [file.rows for file in filled]
    if len({part.kind() for part in parts}) > 1:  # arrays of 0 and 1, beside fingerprints
        parts = [as_operands(part, None, metric).x for part in parts]
    if len({part.kind() for part in parts}) > 1:
        raise ValueError(f"{', '.join(file.path for file in files)} mix fingerprints with other vectors")
    return VectorFile(", ".join(file.path for file in files), parts[0].concatenate(parts))


def tell(path: object, note: str) -> None:
    """Say how a file was read, where there was a choice."""
    click.echo(f"Note: {path}: {note}.", err=True)


def _column_notes(columns: Columns) -> Iterator[str]:
    for name, cells in columns.stored.items():
        if isinstance(cells, Cells):
            yield from (f"the column {name!r} {surprise}" for surprise in cells.surprises())


def refuse_one_pipe_twice(paths: Sequence[str]) -> None:
    if any(paths.count(path) > 1 and not Source(path).is_file for path in paths):
        raise click.UsageError("a pipe can be read only once; save it as a file to use it twice")


def _format_of(source: Source, stated: str | None) -> str:
    suffix = format_suffix(source.path)
    if named := next((name for name, suffixes in SUFFIXES.items() if suffix in suffixes), None):
        return stated if stated and suffix == ".txt" else named
    if stated:
        return stated
    if suffix and source.is_file:
        cause = "the name must end in .smi, .csv or .tsv (SMILES), .sdf, .fps, .npy or .gpusim, or --format must tell"
        raise FileFormatError(source, None, cause)
    if source.peek().startswith(NPY_MAGIC):
        return "npy"
    lines = source.peek_lines()
    return "fps" if fps.starts_like_fps(lines) else "sdf" if sdf.starts_like_sdf(lines) else "smiles"


def _read_matrix(source: Source) -> np.ndarray:
    array = read_array(source)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        cause = f"vectors must be real numbers, one vector to a row, not {array.dtype} of shape {array.shape}"
        raise FileFormatError(source, None, cause)
    return array if array.ndim == 2 else array.reshape(min(1, len(array)), len(array))


def with_only(library: Container, keep: Sequence[str] | None, path: str) -> Container:
    """A saved library with just these columns, whose names are matched as those of a table are."""
    if keep is None:
        return library
    names, kept = list(library.columns), {}
    for name in keep:
        if not (found := columns_named(name, names)):
            advice = f"it has {library.columns.listing()}, and gpusim index --keep saves others"
            raise FileFormatError(path, None, f"no column is named {name!r}; {advice}")
        kept[name] = library.columns.stored[names[found[0]]]
    view = library.labelled(library.ids, Columns(kept))
    view.reopen = library.reopen and partial(_reopened, library.reopen, keep, path)
    return view


def _reopened(reopen: Callable[[], Container], keep: Sequence[str], path: str) -> Container:
    return with_only(reopen(), keep, path)


class InputFiles:
    """A command's files. Unknown formats, and options that apply to none, are refused before any is read."""

    def __init__(self, reading: dict[str, Any], *paths: str | None, has_smiles: bool = False) -> None:
        """`has_smiles` says that molecules are also given on the command line."""
        given = list(filter(None, paths))
        refuse_one_pipe_twice([*given, *reading.get("only", ()), *reading.get("exclude", ())])
        self._options = {name: value for name, value in reading.items() if value is not None}
        self._sources = {path: Source(path, reading["encoding"]) for path in given}
        for source in self._sources.values():
            click.get_current_context().call_on_close(source.close)
        self.formats = {path: _format_of(source, reading["format"]) for path, source in self._sources.items()}
        has_molecules = bool(set(MOLECULES) & set(self.formats.values()))
        for path in [path for path in given if has_molecules and self.formats[path] == "fps"]:
            self._sources[path].encoding = None  # beside molecules, --encoding is only for them
        for name in self._options.keys() - (RECIPE_OPTIONS if has_smiles else ()):
            if (allowed := OPTION_FORMATS.get(name)) and not set(allowed) & set(self.formats.values()):
                formats = " and ".join(map(str.upper, allowed))
                raise click.UsageError(f"--{name.replace('_', '-')} applies only to {formats} files")
        if has_smiles or has_molecules:
            self.recipe  # noqa: B018 - it must look at a pipe's header before that is read

    @cached_property
    def recipe(self) -> Recipe:
        """How molecules are fingerprinted: as any file of fingerprints says that it was, or else by the options."""
        options = {name: value for name, value in self._options.items() if name in RECIPE_OPTIONS}
        types = ((path, self._stated_type(path)) for path in self.formats)
        path, fp_type = next(((path, fp_type) for path, fp_type in types if fp_type), ("", None))
        if fp_type is None:
            if not options and (untyped := [path for path, name in self.formats.items() if name not in MOLECULES]):
                tell(self._sources[untyped[0]], "it states no fingerprint type, so molecules get the default one")
            return Recipe.of(**options)
        recipe = recipe_for(fp_type, ("the molecules", str(self._sources[path])))
        if options.pop("fingerprint", recipe.kind) != recipe.kind or recipe.with_options(**options) != recipe:
            raise ValueError(
                f"{self._sources[path]} has fingerprint type {fp_type!r}; leave out the options that differ"
            )
        return recipe

    def _stated_type(self, path: str) -> str | None:
        if self.formats[path] == "gpusim":
            return manifest_of(path).fp_type
        return fps.stated_type(self._sources[path]) if self.formats[path] == "fps" else None

    def is_file(self, path: str) -> bool:
        return self._sources[path].is_file

    def _molecule_pieces(
        self, source: Source, is_sdf: bool, keep: Sequence[str], chunk_bytes: float
    ) -> Iterator[Container]:
        options, skipped, n_read, n_skipped = self._options.get, list[FileFormatError](), 0, 0
        if is_sdf:
            blocks = sdf.sdf_blocks(source, options("id_column"), keep, partial(tell, source))
        else:
            stated: list[Any] = list(map(options, ("separator", "header", "quotes", "smiles_column", "id_column")))
            blocks = smiles.smiles_blocks(source, TableOptions(*stated)._replace(keep=keep), partial(tell, source))
        parser = molfile_parser(keep) if is_sdf else SmilesParser
        on_invalid = skipped.append if options("skip_invalid") else None
        pieces = molecule_pieces(source, blocks, parser, self.recipe, keep, on_invalid, show_progress(), chunk_bytes)
        told = set[str]()
        with closing(blocks):
            for rows in pieces:
                for error in skipped:
                    click.echo(f"Skipped {error}", err=True)
                n_read, n_skipped = n_read + len(rows), n_skipped + len(skipped)
                skipped.clear()
                for note in _column_notes(rows.columns):
                    if note not in told:
                        tell(source, note)
                        told.add(note)
                yield rows
        if n_skipped:
            click.echo(f"Skipped {n_skipped:,} of {n_skipped + n_read:,} molecules.", err=True)

    def _rows(self, path: str, keep: Sequence[str] | None, chunk_bytes: float) -> Iterator[Container | np.ndarray]:
        source, name = self._sources[path], self.formats[path]
        if name in MOLECULES:
            yield from self._molecule_pieces(source, name == "sdf", keep or (), chunk_bytes)
        elif keep and name != "gpusim":
            cause = f"no column is named {keep[0]!r}, since {name.upper()} files have no columns"
            raise FileFormatError(source, None, cause)
        elif name == "fps":
            yield from fps.iter_fps(source, chunk_bytes=chunk_bytes, progress=show_progress())
        else:
            rows = with_only(load(path), keep, path) if name == "gpusim" else _read_matrix(source)
            if rows.nbytes <= chunk_bytes:
                yield rows
            else:
                yield from (rows[part] for part in spans(len(rows), int(chunk_bytes * len(rows) / rows.nbytes)))

    def pieces(
        self, path: str, keep: Sequence[str] | None = (), chunk_bytes: float | None = None
    ) -> Iterator[VectorFile]:
        """A file in one or more pieces of bounded memory. A piece is empty only if the file is.

        It has the columns in `keep`, or with None all that a saved library has.
        """
        for rows in self._rows(path, keep, chunk_bytes or fps.CHUNK_BYTES):
            if not len(rows):  # valid, but more often a failed export
                click.echo(f"Warning: {self._sources[path]} holds no records.", err=True)
            yield VectorFile(str(self._sources[path]), rows)

    def is_mapped(self, path: str) -> bool:
        return self.formats[path] in ("npy", "gpusim")

    def streamed(self, path: str, keep: Sequence[str] | None = ()) -> Iterator[VectorFile]:
        """A file in pieces, unless it is mapped and so takes no memory."""
        return self.pieces(path, keep, math.inf if self.is_mapped(path) else None)

    def whole(self, path: str, keep: Sequence[str] | None = ()) -> VectorFile:
        (file,) = self.pieces(path, keep, math.inf)
        return file

    def joined(self, paths: Sequence[str], keep: Sequence[str] = ()) -> VectorFile:
        """Several files as one, in memory."""
        files = [self.whole(path, keep) for path in paths]
        return files[0] if len(files) == 1 else concatenated(list(numbered(files)))

    def given(self, option: str, molecules: Sequence[str]) -> VectorFile:
        """Fingerprints of SMILES from the command line. Each SMILES is its own id."""
        return VectorFile(option, fingerprint_list(list(molecules), self.recipe, option, list(molecules)))


@contextmanager
def naming_files(metric: MetricOption, x: VectorFile, y: VectorFile | None = None) -> Iterator[None]:
    """Say which files hold rows that cannot be compared, where the Python functions would name their arguments."""
    names = (x.path, (y or x).path)
    _require_comparable(x, y or x, metric)
    try:
        yield
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise ValueError(f"{' against '.join(dict.fromkeys(names))}: {error}") from None
