"""The commands that make and describe libraries: `fingerprint`, `index` and `info`."""

import os
import platform
from collections.abc import Iterator, Sequence
from typing import Any

import click
import numpy as np

from .. import __version__, backend
from ..data.container import Container
from ..fingerprints import Fingerprints, bits
from ..fingerprints.counted import UNFOLDED
from ..io.fps import dump_fps
from ..io.saved import SUFFIX, is_library, load, manifest_of, write_library
from ..rows import Vectors
from ..rows.vectors import require_finite
from ..runtime.threads import get_num_threads, spans
from .inputs import MOLECULES, InputFiles, VectorFile, input_options, tell
from .options import INPUT, keep_option, output_option
from .outputs import destination, refuse_overwriting, show_progress


@click.command()
@click.argument("file", metavar="MOLECULES", type=INPUT)
@output_option
@input_options
def fingerprint(file: str, output: str, **reading: Any) -> None:
    """Turn SMILES or an SD file into an FPS file, which is far quicker to read.

    With -o OUT.gpusim it writes a saved library, which can also hold counts.
    """
    files = InputFiles(reading, file)
    if files.formats[file] not in MOLECULES:
        raise click.UsageError(f"{file} holds vectors already; give a SMILES file or an SD file")
    if is_library(output):
        refuse_overwriting([output], [file])
        write_library(output, (rows for _, rows in files.pieces(file) if isinstance(rows, Container)))
        return
    if files.recipe.counts:
        raise click.UsageError("FPS cannot hold counts; write a saved library, with -o OUT.gpusim")
    with destination(output, file, suffixes=[".fps"]) as out:
        for index, (_, rows) in enumerate(files.pieces(file)):
            assert isinstance(rows, Fingerprints)
            dump_fps(out.file, rows, with_header=not index)


PACKED_ELEMENTS = 1 << 26
HASHES_AT_ONCE, SAMPLED_REPEATS = 1 << 20, 1 << 16


def _chunks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return ((rows.start, array[rows]) for rows in bits.row_chunks(array, array.shape[1]))


def _may_be_bits(rows: Container | np.ndarray) -> bool:
    if isinstance(rows, np.ndarray):
        return all(bits.as_bits(chunk) is not None for _, chunk in _chunks(rows))
    return isinstance(rows, Fingerprints)


def _containers(file: VectorFile, as_bits: bool) -> Iterator[Container]:
    path, rows = file
    if isinstance(rows, Container):
        yield rows
    elif as_bits:
        parts = spans(len(rows), PACKED_ELEMENTS // max(1, rows.shape[1])) or [slice(0)]
        yield from (Fingerprints.from_dense(rows[part]) for part in parts)
    else:
        for first_row, chunk in _chunks(rows):
            require_finite(chunk, "the array", first_row)
        yield Vectors.borrowed(rows, path)


class _Pieces:
    """The files' rows as containers of one kind, with ids of one kind. A first pass over mapped files chooses both."""

    def __init__(self, files: InputFiles, paths: tuple[str, ...], keep: list[str] | None) -> None:
        self.files, self.paths, self.keep, self.current = files, paths, keep, ""
        self.as_bits, id_types = True, set[type]()
        self.held: dict[str, VectorFile] = {}  # other files are closed and opened again, since there may be thousands
        for path in paths:
            if not files.is_mapped(path):
                id_types.add(str)
                continue
            file = files.whole(path, keep)
            self.as_bits = self.as_bits and _may_be_bits(file.rows)
            id_types.update(map(type, (getattr(file.rows, "ids", None) or ())[:1]))
            if not (files.is_file(path) and len(file.rows)):  # a pipe is read once, and an empty file warns once
                self.held[path] = file
        self.id_type = str if str in id_types else int if id_types else None

    def __iter__(self) -> Iterator[Container]:
        start = 0
        for path in self.paths:
            for file in [self.held[path]] if path in self.held else self.files.streamed(path, self.keep):
                self.current = file.path
                for rows in _containers(file, self.as_bits):
                    yield from self._with_ids(rows, start)
                    start += len(rows)
                self.current = ""

    def _with_ids(self, rows: Container, start: int) -> Iterator[Container]:
        """Rows that have no ids, beside others that do, take their number in the library."""
        ids = range(start, start + len(rows)) if rows.ids is None else rows.ids
        if self.id_type is None or not ids or (rows.ids and isinstance(ids[0], self.id_type)):
            yield rows
            return
        for span in spans(len(rows), getattr(rows, "segment_rows", 1 << 18)):
            yield rows.without_ids()[span].labelled(list(map(self.id_type, ids[span])), rows.columns.take(span))


def _repeated_ids(ids: Sequence[Any], folder: str) -> str | None:
    """How many ids repeat, for the user. Their 64-bit hashes are sorted in a file, since they may not fit in memory."""
    from tempfile import TemporaryFile

    with TemporaryFile(dir=folder) as file:
        for rows in spans(len(ids), HASHES_AT_ONCE):
            file.write(np.fromiter(map(hash, map(str, ids[rows])), np.int64).data)
        file.flush()
        hashes = np.memmap(file, np.int64)
        hashes.sort()
        n_ids, repeated = 0, set[int]()
        for rows in spans(len(ids) - 1, HASHES_AT_ONCE):
            at = rows.start + np.flatnonzero(hashes[rows] == hashes[rows.start + 1 : rows.stop + 1])
            n_ids += int(np.count_nonzero((at == 0) | (hashes[at - 1] != hashes[at])))
            repeated.update(hashes[at[: SAMPLED_REPEATS - len(repeated)]].tolist())
    if not n_ids:
        return None
    example = next(name for name in map(str, ids) if hash(name) in repeated)
    return f"{n_ids:,} {'id is' if n_ids == 1 else 'ids are'} on more than one row, such as {example!r}"


@click.command()
@click.argument("paths", metavar="FILE...", type=INPUT, nargs=-1, required=True)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, readable=False), required=True, help="The .gpusim file."
)
@keep_option(
    "Also save these columns or SDF fields; smiles is the molecule's SMILES.  [default: a saved library's own]"
)
@input_options
def index(paths: tuple[str, ...], output: str, keep: list[str] | None, **reading: Any) -> None:
    """Save the rows of one or more files as a library, which every command opens at once.

    They may be larger than memory. Arrays of 0 and 1 are saved as bits.
    """
    if not is_library(output):
        raise click.UsageError(f"the name after -o must end in {SUFFIX}")
    refuse_overwriting([output], list(paths))
    pieces = _Pieces(InputFiles(reading, *paths), paths, keep)
    try:
        write_library(output, pieces)
    except (ValueError, TypeError) as error:
        if type(error) not in (ValueError, TypeError) or not pieces.current:
            raise
        raise ValueError(f"{pieces.current}: {error}") from None
    if (ids := load(output).ids) and (note := _repeated_ids(ids, os.path.dirname(os.path.realpath(output)))):
        tell(output, note)


DEPENDENCIES = ("numpy", "scipy", "numba")
EXTRAS = {"rdkit": "rdkit", "matplotlib": "plot", "dask": "dask"}


def _version(package: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        wanted = f"gpusim[{EXTRAS[package]}]" if package in EXTRAS else package
        return f"not installed; pip install '{wanted}'"


def _gpus() -> Iterator[tuple[str, str]]:
    cupy = backend.require_gpu()
    yield "cupy", cupy.__version__
    for number in range(cupy.cuda.runtime.getDeviceCount()):
        card = cupy.cuda.runtime.getDeviceProperties(number)
        capability, gibibytes = f"{card['major']}.{card['minor']}", card["totalGlobalMem"] / 2**30
        yield "gpu", f"{card['name'].decode()}: compute capability {capability}, {gibibytes:.0f} GiB"


def _installation() -> list[tuple[str, str]]:
    problem = backend.gpu_problem()
    return [
        ("gpusim", __version__),
        ("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        *((package, _version(package)) for package in (*DEPENDENCIES, *EXTRAS)),
        ("threads", str(get_num_threads())),
        ("device", backend.device_name(None)),
        ("engines", "gemm, cpu" if problem else "gemm, cpu, cuda"),
        *([("gpu", f"none: {' '.join(problem.split())}")] if problem else _gpus()),
    ]


def _library(path: str, verify: bool) -> list[tuple[str, str]]:
    rows, manifest = load(path, verify=verify, progress=show_progress()), manifest_of(path)
    return [
        ("version", str(manifest.version)),
        ("kind", f"{manifest.kind}, {manifest.dtype}" if manifest.dtype else manifest.kind),
        ("rows", str(len(rows))),
        ("width", "unfolded" if manifest.width == UNFOLDED else str(manifest.width)),
        ("type", manifest.fp_type or "none"),
        ("ids", manifest.ids or "none"),
        ("columns", ", ".join(rows.columns.types()) or "none"),
        ("bytes", str(os.path.getsize(path))),
        ("checksums", "sound" if verify else "not tested; use --verify"),
    ]


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False), required=False)
@click.option("--verify", is_flag=True, help="Read all of FILE, and test its checksums.")
def info(file: str | None, verify: bool) -> None:
    """Describe a saved library; or, without FILE, show versions, engines, and the GPU or why there is none."""
    if verify and not file:
        raise click.UsageError("--verify needs a FILE")
    facts = _library(file, verify) if file else _installation()
    names, values = zip(*facts, strict=True)
    with destination("-") as out:
        out.write_table({"name": np.array(names), "value": np.array(values)})
