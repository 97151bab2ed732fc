"""Whole processes in awkward surroundings."""

import multiprocessing
import os
import platform
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import gpusim

ROOT = Path(__file__).parents[2]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")

COMPILED = """
import os, numpy as np, gpusim
from tests.oracle import bit_matrix, random_bits, ranking
os.environ["GPUSIM_ENGINE"] = "cpu"
X = random_bits(0, 700, 900)
def check(metric="tanimoto", X=X):
    assert (gpusim.pairwise_similarity(X, metric=metric) == bit_matrix(X, X, metric)).all()
"""


def start(code, cwd=ROOT, **environment):
    environment = {**os.environ, "GPUSIM_DEVICE": "cpu", "PYTHONPATH": str(ROOT), **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], cwd=cwd, env=environment, text=True, **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def run(*parts, **options):
    return finish(start("\n".join(map(textwrap.dedent, parts)), **options))


def test_small_jobs_import_nothing_heavy_and_print_nothing():
    code = """
        import sys, numpy as np, gpusim
        X = np.random.default_rng(0).random((200, 2048)) < 0.03
        gpusim.pairwise_similarity(X), gpusim.top_k(X, k=3), gpusim.butina(X, threshold=0.1), gpusim.maxmin(X, k=5)
        print(*{"numba", "scipy", "cupy", "rdkit", "tqdm"} & set(sys.modules), end="")
    """
    assert run(code, GPUSIM_DEVICE="auto") == ""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
@pytest.mark.parametrize("processor", ["haswell", "x86-64"])
def test_without_avx512(processor):
    if processor == "haswell" and not (sys.platform == "linux" and "avx2" in Path("/proc/cpuinfo").read_text()):
        pytest.skip("this processor may lack AVX2")
    code = """
        check()
        assert (gpusim.top_k(X, k=5)[0] == ranking(bit_matrix(X, X, "tanimoto"), True)[:, :5]).all()
        from numba.core.registry import cpu_target
        assert "+avx512" not in cpu_target.target_context.codegen().magic_tuple()[2]
    """
    run(COMPILED, code, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="")


@linux_only
def test_forked_children_and_concurrent_threads():
    code = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        from threadpoolctl import threadpool_info
        reals = np.random.default_rng(0).random((900, 4))
        expected, blas = gpusim.pairwise_similarity(reals), threadpool_info()
        def both(_):
            check(X=np.tile(X, (2, 1)))
            assert abs(gpusim.pairwise_similarity(reals) - expected).max() < 1e-15
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(both, range(4)))
        assert threadpool_info()[0] == blas[0]
        with multiprocessing.get_context("fork").Pool(2) as children:
            children.map(both, range(2))
    """
    run(COMPILED, code, GPUSIM_NUM_THREADS="3")


EVERY_KIND_OF_KERNEL = """
check()
assert (gpusim.top_k(X, k=5)[0] == ranking(bit_matrix(X, X, "tanimoto"), True)[:, :5]).all()
assert (gpusim.paired_similarity(X, X[::-1]) == bit_matrix(X, X[::-1], "tanimoto").diagonal()).all()
assert gpusim.similarity_histogram(X)[0].sum() == 700 * 699 // 2
labels = gpusim.butina(X * 0.5, threshold=0.5).labels
assert gpusim.compare_clusterings(labels, gpusim.butina(X, threshold=0.5)).adjusted_rand == 1
"""


def test_with_numba_turned_off():
    run(COMPILED, EVERY_KIND_OF_KERNEL, NUMBA_DISABLE_JIT="1", PYTHONWARNINGS="error")


@pytest.mark.parametrize(
    "name", ["core.codegen.CPUCodegen.magic_tuple", "extending.NativeValue", "core.registry.cpu_target"]
)
def test_a_numba_that_lacks_a_private_name(name):
    code = f"""
import numba.core.registry, numba.extending, pytest
del numba.{name}
with pytest.warns(RuntimeWarning, match="falls back to slower NumPy calls.*{name.split(".")[-1]}") as warned:
    exec({EVERY_KIND_OF_KERNEL!r})
assert len(warned) == 1
"""
    run(COMPILED, code)


THIN = """
for metric in {}:
    check(metric, X[:20])
"""


def test_processes_fill_one_kernel_cache_together(tmp_path):
    metrics = ["tanimoto", "dice", "cosine"]
    writers = [
        start(COMPILED + THIN.format(metrics[i:] + metrics[:i]), NUMBA_CACHE_DIR=str(tmp_path)) for i in range(3)
    ]
    for writer in writers:
        finish(writer)
    files = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nb?")}
    run(COMPILED, THIN.format(metrics), NUMBA_CACHE_DIR=str(tmp_path))
    assert files == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nb?")} != {}

    for file in files:  # as after a crash
        file.write_bytes(file.read_bytes()[:20])
    run(COMPILED, THIN.format(metrics[:1]), NUMBA_CACHE_DIR=str(tmp_path))


def copy_package(folder):
    package = Path(gpusim.__file__).parent
    return shutil.copytree(package, folder / "gpusim", ignore=shutil.ignore_patterns("__pycache__"))


def test_a_changed_formula_is_not_served_from_the_cache(tmp_path):
    metrics = copy_package(tmp_path) / "metrics/named.py"
    code = COMPILED, "print(gpusim.pairwise_similarity([[1, 1, 0]], [[0, 1, 1]], metric='dice')[0, 0])"
    assert float(run(*code, cwd=tmp_path)) == 0.5
    metrics.write_text(metrics.read_text().replace("ratio(2 * xy, xx + yy)", "ratio(3.0 * xy, xx + yy)"))
    assert float(run(*code, cwd=tmp_path)) == 0.75


@linux_only
def test_a_read_only_install_with_no_home(tmp_path):
    package = copy_package(tmp_path)
    for source in package.rglob("__init__.py"):
        (source.parent / "__pycache__").touch()  # a file in the folder's place stops root too
    nowhere = {"HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null", "NUMBA_CACHE_DIR": ""}
    run(COMPILED, THIN.format(["tanimoto"]), f"assert {str(package)!r} in gpusim.__file__", cwd=tmp_path, **nowhere)
    assert not list(tmp_path.rglob("*.nb?"))


@linux_only
def test_no_room_for_the_kernel_cache(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    run(COMPILED, limit, THIN.format(["tanimoto"]), NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert not list(tmp_path.rglob("*.nbc"))


@linux_only
def test_a_memory_cap_refuses_oversized_jobs():
    code = """
        import resource, numpy as np, pytest, gpusim
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        X = np.ones((30_000, 8), bool)
        with pytest.raises(MemoryError, match="needs 7.20 GB .* out="):
            gpusim.pairwise_similarity(X)
        with pytest.raises(MemoryError, match="stricter threshold"):
            gpusim.threshold_search(X, threshold=0.5)
    """
    run(code, OPENBLAS_NUM_THREADS="1", GPUSIM_NUM_THREADS="2")


@linux_only
def test_threads_follow_the_affinity_mask():
    code = "import os, gpusim; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(gpusim.get_num_threads())"
    assert run(code, GPUSIM_NUM_THREADS="") == "1\n"


@linux_only
def test_ctrl_c_stops_long_work():
    code = """
        import signal, numpy as np, gpusim
        signal.signal(signal.SIGINT, signal.default_int_handler)
        random = np.random.default_rng(0)
        bits = gpusim.Fingerprints.from_packed(random.integers(2**63, size=(1_000_000, 4)))
        reals = random.random((300_000, 32), np.float32)
        for job in (
            lambda **options: gpusim.top_k(bits, k=3, **options),
            lambda **options: gpusim.butina(bits, threshold=0.8, **options),
            lambda **options: gpusim.leader(bits, threshold=0.8, **options),
            lambda **options: gpusim.maxmin(bits, k=500_000, **options),
            lambda **options: gpusim.top_k(reals, k=3, **options),
        ):
            reports = []
            try:
                job(progress=lambda done: reports.append(done) or len(reports) != 3 or print("working", flush=True))
            except KeyboardInterrupt:
                print("stopped", flush=True)
    """
    process, lines = start(textwrap.dedent(code)), []
    for line in process.stdout:
        lines.append(line.strip())
        if line == "working\n":
            time.sleep(0.05)
            process.send_signal(signal.SIGINT)
    finish(process)
    assert lines == ["working", "stopped"] * 5


@linux_only
def test_a_fork_waits_for_a_thread_that_is_importing_or_in_blas():
    code = """
        import os, signal, threading, time, numpy as np, gpusim
        random, forks = np.random.default_rng(0), []
        rows, wide, long = random.random((600, 3000)), random.random((4, 300_000)), random.random(4_000_000)
        def search():
            while len(forks) < 20:
                assert gpusim.top_k(rows[:300], rows, k=1, metric="cosine").indices.ravel().tolist() == list(range(300))
                gpusim.pairwise_similarity(wide), gpusim.paired_similarity(wide, wide), gpusim.cosine(long, long)
        (thread := threading.Thread(target=search)).start()
        while len(forks) < 20 and thread.is_alive():
            time.sleep(0.011)
            if not (child := os.fork()):
                signal.alarm(30)
                os._exit(int(gpusim.tanimoto([1, 1], [1, 0]) != 0.5 or (rows @ rows.T).shape != (600, 600)))
            forks.append(os.waitpid(child, 0)[1])
        thread.join()
        assert forks == [0] * 20
    """
    run(code, GPUSIM_ENGINE="gemm", OPENBLAS_NUM_THREADS="2")


UNGUARDED = """
import multiprocessing, gpusim
multiprocessing.set_start_method({method!r})
print("started", flush=True)
smiles = ["C" * (1 + row % 9) + "O" for row in range({count})]
counts = gpusim.fingerprint_molecules(smiles, progress={progress}).counts
assert counts.tolist() == (gpusim.fingerprint_molecules(smiles[:9]).counts.tolist() * len(smiles))[: len(smiles)]
"""


def run_script(path, **values):
    path.write_text(UNGUARDED.format(**values))
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "GPUSIM_NUM_THREADS": "2"}
    return subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True, timeout=100)


# Importing loky adds its own methods to the list, which a new process does not have.
@pytest.mark.parametrize("method", [name for name in multiprocessing.get_all_start_methods() if "loky" not in name])
def test_a_script_needs_no_main_guard(method, tmp_path):
    outcome = run_script(tmp_path / "script.py", method=method, count=1000, progress=False)
    assert (outcome.returncode, outcome.stdout) == (0, "started\n"), outcome.stderr


@linux_only
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_do_not_outlive_a_killed_parent(method, tmp_path):
    """A living worker would hold the pipes open, until the timeout."""
    kill = "lambda done: done > 0.5 and __import__('signal').raise_signal(9)"
    assert run_script(tmp_path / "script.py", method=method, count=9000, progress=kill).returncode == -signal.SIGKILL
