"""Run the benchmarks, the tests and compute-sanitizer on a GPU, and keep a record in benchmarks/results/."""

import argparse
import hashlib
import json
import os
import pickle
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gpusim
from gpusim import Fingerprints, backend
from gpusim.accelerators.cuda.source import DIRECTORY

from .. import datasets, report
from ..harness import Row
from . import REHEARSAL, SKIPPED, jobs

ROOT = Path(__file__).parents[2]
PACKAGES = re.compile(r"gpusim|cupy.*|numpy|numba|rdkit|torch|torchmetrics|nvmolkit|nvidia-cuda-nvrtc.*")
PYTEST = ["-q", "-rsfE", "--tb=short", "--require-gpu", "-k", "cupy", "-p", "no:cacheprovider"]
PYTEST += ["-p", "benchmarks.gpu.missing", "--continue-on-collection-errors"]
# CuPy's pool would hide an overrun inside its larger blocks.
WITHOUT_POOL = "import cupy, pytest; cupy.cuda.set_allocator(None); raise SystemExit(pytest.main())"
KEPT_LINES = 60


class Step(NamedTuple):
    """One process, since a fault on the card spoils all later work in its own."""

    name: str
    command: list[str]
    share: float  # of the whole time limit, so that one that hangs leaves time for the rest
    obstacle: str | None = None  # why it cannot run here


def _sanitizer() -> str | None:
    """The CUDA toolkit's, or the one in the nvidia-cuda-sanitizer-api wheel."""
    wheels = (str(path) for entry in sys.path for path in Path(entry).glob("nvidia/*/bin/compute-sanitizer"))
    return shutil.which("compute-sanitizer") or next(wheels, None)


def _steps(molecules: Path) -> Iterator[Step]:
    """The headline jobs come first."""
    for name in jobs.GROUPS:
        yield Step(name, [sys.executable, "-m", "benchmarks.gpu.jobs", name, str(molecules)], 1 / 8)
    pytest, no_card = [sys.executable, "-m", "pytest", *PYTEST], "needs a real card" if REHEARSAL else None
    workers = ["-n", str(min(8, gpusim.get_num_threads()))] if find_spec("xdist") else []
    yield Step("large_inputs", [*pytest, "-m", "slow"], 1 / 4, no_card)
    yield Step("tests", [*pytest, *workers, "tests"], 1)
    sanitizer, ours = _sanitizer(), [f"--kernel-name=kne={file.stem}" for file in sorted(DIRECTORY.glob("*.cu"))]
    files = [f"tests/cuda/test_{name}.py" for name in ("bits", "counts", "reals", "labels")]
    for tool in "memcheck", "racecheck", "synccheck":
        command = [str(sanitizer), f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no", *ours]
        command += [sys.executable, "-c", WITHOUT_POOL, *PYTEST, *files]
        yield Step(tool, command, 1 / 4, no_card or (None if sanitizer else "needs compute-sanitizer"))


def _run(step: Step, seconds: float) -> tuple[str, list[str]]:
    """The outcome, and the lines that the step printed."""
    if step.obstacle or seconds <= 0:
        return "skipped", [step.obstacle or "no time was left"]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(step.command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            outcome = {0: "passed", SKIPPED: "skipped", None: "cut short"}.get(process.returncode, "failed")
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(0)
        return outcome, log.read().splitlines()


def _setting() -> dict[str, Any]:
    cuda = backend.require_gpu().cuda
    sources = b"".join(file.name.encode() + file.read_bytes() for file in sorted(DIRECTORY.glob("*.cu*")))
    found = {package.name: package.version for package in metadata.distributions()}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "ran_on_a_gpu": not REHEARSAL,
        "card": cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode(),
        "compute_capability": cuda.Device().compute_capability,
        "cpu_threads": gpusim.get_num_threads(),
        "versions": {
            "python": platform.python_version(),
            "cuda_driver": cuda.runtime.driverGetVersion(),
            "cuda_runtime": cuda.runtime.runtimeGetVersion(),
            **{name: found[name] for name in sorted(found) if PACKAGES.fullmatch(name.lower())},
        },
        "kernels_sha256": hashlib.sha256(sources).hexdigest(),
    }


def _fingerprints(path: Path) -> Fingerprints:
    """The file's molecules in a fixed random order."""
    if ".fps" not in map(str.lower, path.suffixes):
        return Fingerprints.from_packed(datasets.packed(path, "morgan"))
    rows = gpusim.read_fps(path)
    return Fingerprints(rows.words[np.random.default_rng(0).permutation(len(rows))], rows.n_bits)


def _save(record: dict[str, Any], file: Path) -> None:
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    draft.replace(file)


def _take(step: Step, seconds: float, record: dict[str, Any]) -> None:
    """Run a step, print what it found, and add that to the record."""
    outcome, lines = _run(step, seconds)
    rows = [json.loads(line) for line in lines if line.startswith('{"job"')]
    said = [line for line in lines if not line.startswith('{"job"')][-KEPT_LINES:]
    record["steps"][step.name] = {"outcome": outcome, "output": said}
    record["rows"] += [{"job": row["job"], "peer": row["peer"]} for row in rows] if REHEARSAL else rows
    table = [f"  rehearsed: {row['job']}" if REHEARSAL else report.table_line(Row(**row)) for row in rows]
    print(f"{step.name}: {outcome}", *(f"  {line}" for line in said), *table, sep="\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("molecules", type=Path, help="an FPS file, or with RDKit a SMILES file")
    parser.add_argument("--minutes", type=float, default=9, help="the time limit; 9 by default")
    parser.add_argument("--only", nargs="+", metavar="STEP", choices=[step.name for step in _steps(Path())])
    folder = datasets.CACHE if REHEARSAL else ROOT / "benchmarks/results"
    parser.add_argument("--results", type=Path, default=folder, help="the record's folder")
    arguments, start = parser.parse_args(), time.monotonic()
    if problem := backend.gpu_problem():
        parser.error(f"this needs a GPU, but {problem}")
    try:
        rows = _fingerprints(arguments.molecules)
    except (OSError, ValueError, ImportError) as error:
        parser.error(f"cannot read {arguments.molecules} (without RDKit it must be FPS): {error}")
    if not len(rows):
        parser.error(f"{arguments.molecules} holds no molecules")
    molecules = {"file": arguments.molecules.name, "count": len(rows), "bits": rows.n_bits}
    record = _setting() | {"molecules": molecules, "finished": False, "steps": {}, "rows": []}
    arguments.results.mkdir(parents=True, exist_ok=True)
    words = re.findall(r"\w+", f"{record['date'][:19]} {record['card']}".lower())
    file = arguments.results / f"{'-'.join(words)}.json"
    print(f"Running on {record['card']}. The record is {file}", flush=True)

    limit = 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as scratch:
        (packed := Path(scratch, "molecules")).write_bytes(pickle.dumps(rows))
        for step in _steps(packed):
            if step.name in (arguments.only or [step.name]):
                _take(step, min(step.share * limit, start + limit - time.monotonic()), record)
                _save(record, file)
    _save(record | {"finished": True}, file)
    failed = any(step["outcome"] in ("failed", "cut short") for step in record["steps"].values())
    return failed or (not REHEARSAL and any(Row(**row).missed for row in record["rows"]))


if __name__ == "__main__":
    sys.exit(main())
