"""`gpusim info`."""

import os
import platform
from collections.abc import Iterator

import click

from .. import __version__, backend
from ..fingerprints.counted import UNFOLDED
from ..io.results import text_column
from ..io.saved import load, manifest_of
from ..runtime.threads import get_num_threads
from .outputs import destination, show_progress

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
        out.write_table({"name": text_column(names), "value": text_column(values)})
