"""Run the tests, compute-sanitizer and the benchmarks on a GPU, and write a record to benchmarks/results/."""

import argparse
import hashlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from gpusim import backend, get_num_threads
from gpusim.engines.cuda.source import DIRECTORY

from .. import datasets, report
from ..harness import Row

ROOT = Path(__file__).parents[2]
CHECK_SECONDS, TOTAL_SECONDS = 300, 465
PACKAGES = re.compile(r"gpusim|cupy.*|numpy|numba|rdkit|torch|torchmetrics|nvmolkit|nvidia-cuda-nvrtc.*")
ON_GPU = ["-q", "--require-gpu", "-p", "no:cacheprovider"]
# CuPy's pool would hide an overrun inside its larger blocks.
WITHOUT_POOL = "import cupy, pytest; cupy.cuda.set_allocator(None); raise SystemExit(pytest.main())"


def _run(commands: dict[str, list[str]], seconds: float) -> dict[str, dict[str, Any]]:
    """Run the commands side by side, and stop those that are not done within `seconds`."""
    deadline, outcomes = time.monotonic() + seconds, {}
    with ExitStack() as stack:
        running = {}
        for name, command in commands.items():
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            try:
                process = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
            except OSError as error:
                outcomes[name] = {"passed": False, "output": str(error)}
            else:
                running[name] = process, log
                stack.callback(_stop, process)
        for name, (process, log) in running.items():
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
            note = "\nstopped at the time limit" if process.returncode is None else ""
            _stop(process)
            log.seek(0)
            outcomes[name] = {"passed": process.returncode == 0, "output": log.read() + note}
    return outcomes


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _sanitizer() -> str:
    """The CUDA toolkit's, or the one in the nvidia-cuda-sanitizer-api wheel."""
    wheels = (str(path) for entry in sys.path for path in Path(entry).glob("nvidia/*/bin/compute-sanitizer"))
    return shutil.which("compute-sanitizer") or next(wheels, "compute-sanitizer")


def _checks() -> dict[str, list[str]]:
    pytest, real = [sys.executable, "-m", "pytest", *ON_GPU], ["-k", "cupy"]
    checks = {"tests": [*pytest, "-n", str(min(8, get_num_threads()))], "large inputs": [*pytest, "-m", "slow", *real]}
    ours = [f"--kernel-name=kne={file.stem}" for file in sorted(DIRECTORY.glob("*.cu"))]
    files = [f"tests/cuda/test_{name}.py" for name in ("bits", "reals", "labels")]
    for tool in "memcheck", "racecheck", "synccheck":
        sanitizer = [_sanitizer(), f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no", *ours]
        checks[tool] = [*sanitizer, sys.executable, "-c", WITHOUT_POOL, *ON_GPU, *real, *files]
    return checks


def _setting() -> dict[str, Any]:
    cuda = backend.require_gpu().cuda
    sources = b"".join(file.name.encode() + file.read_bytes() for file in sorted(DIRECTORY.glob("*.cu*")))
    found = {package.name: package.version for package in metadata.distributions()}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "card": cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode(),
        "compute_capability": cuda.Device().compute_capability,
        "cpu_threads": get_num_threads(),
        "versions": {
            "python": platform.python_version(),
            "cuda_driver": cuda.runtime.driverGetVersion(),
            "cuda_runtime": cuda.runtime.runtimeGetVersion(),
            **{name: found[name] for name in sorted(found) if PACKAGES.fullmatch(name.lower())},
        },
        "kernels_sha256": hashlib.sha256(sources).hexdigest(),
    }


def _bundled_smiles() -> Path:
    from rdkit import RDConfig

    return Path(RDConfig.RDDataDir) / "NCI/first_5K.smi"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("smiles", type=Path, nargs="?", help="molecules; by default the 5,000 that RDKit ships")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results", help="the record's folder")
    arguments, start = parser.parse_args(), time.monotonic()
    if problem := backend.gpu_problem():
        parser.error(f"this needs a GPU, but {problem}")
    smiles = (arguments.smiles or _bundled_smiles()).resolve()
    record = _setting() | {"molecules": {"file": smiles.name, "count": len(datasets.packed(smiles, "morgan"))}}

    commands = _checks()
    print(f"Running on {record['card']}: {', '.join(commands)}", flush=True)
    checks = _run(commands, CHECK_SECONDS)
    jobs = [sys.executable, "-m", "benchmarks.gpu.jobs", str(smiles)]
    checks |= _run({"benchmarks": jobs}, TOTAL_SECONDS - (time.monotonic() - start))

    lines = [json.loads(line) for line in re.findall(r"^\{.*\}$", checks["benchmarks"]["output"], re.M)]
    rows, not_run = [line for line in lines if "job" in line], [line for line in lines if "not_run" in line]
    for name, check in checks.items():
        check["output"] = check["output"].splitlines()[-2 if check["passed"] else -60 :]
        print(f"{name}: passed" if check["passed"] else "\n".join([f"{name}: FAILED", *check["output"]]))
    print(report.HEADER, *(report.table_line(Row(**row)) for row in rows), *not_run, sep="\n")

    name = re.sub(r"\W+", "-", f"{record['date'][:19]} {record['card']}").lower()
    arguments.results.mkdir(parents=True, exist_ok=True)
    file = arguments.results / f"{name}.json"
    file.write_text(json.dumps(record | {"checks": checks, "rows": rows, "not_run": not_run}, indent=1) + "\n")
    print(f"Wrote {file}")
    return bool(
        not_run or any(Row(**row).missed for row in rows) or not all(check["passed"] for check in checks.values())
    )


if __name__ == "__main__":
    sys.exit(main())
