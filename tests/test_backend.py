"""Dispatch: the choice of device, a missing or broken CuPy, other libraries' arrays, streams and TF32."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpusim
from gpusim import backend
from gpusim.backend import on_device, to_host
from gpusim.runtime import cards

from .conftest import EMULATED
from .oracle import bit_matrix, random_bits, ranking

same = np.testing.assert_array_equal

X = random_bits(0, 30, 100)
EXPECTED = bit_matrix(X, X, "tanimoto")

NO_DRIVER = """
from types import SimpleNamespace
class ndarray: pass
def _count(): raise RuntimeError("cudaErrorInsufficientDriver")
cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=_count))
"""
WITHOUT_GPU = """
import sys, gpusim
from gpusim import backend
assert gpusim.pairwise_similarity([[1, 1], [1, 0]])[0, 1] == 0.5 and "cupy" not in sys.modules
assert backend.place("auto", cost=backend.Cost(1e6, lambda card: 0, 0, 0)) is backend.HOST
try:
    gpusim.tanimoto([1], [1], device="cuda")
except RuntimeError as error:
    print(error)
"""


def run(code, **environment):
    environment = os.environ | {"GPUSIM_DEVICE": "auto"} | environment
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        ("raise ModuleNotFoundError(name='cupy')", "CuPy is not installed; install gpusim with the cuda12"),
        ("raise OSError('libcudart.so is missing')", "fails to import: libcudart.so is missing"),
        (NO_DRIVER, "cannot use a CUDA device: cudaErrorInsufficientDriver"),
    ],
    ids=["missing", "broken", "no driver"],
)
def test_without_a_gpu_the_cpu_works_and_cuda_says_why_not(tmp_path, module, reason):
    (tmp_path / "cupy.py").write_text(module)
    assert reason in run(WITHOUT_GPU, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))


def test_a_forked_child_does_not_use_its_parents_gpu(monkeypatch):
    monkeypatch.setattr(cards, "_gpu_started_in", os.getpid() + 1)
    assert backend.place("auto", X, cost=backend.Cost(1e6, lambda card: 0, 0, 0)) is backend.HOST
    with pytest.raises(RuntimeError, match="spawn"):
        gpusim.pairwise_similarity(X, device="cuda")


@pytest.mark.parametrize("device", ["auto", "cpu", "cuda"])
def test_results_come_back_where_the_input_lives(gpu, device):
    for first, second in (X, X), (gpu.asarray(X), X), (X, gpu.asarray(X)), (gpu.asarray(X), None):
        result = gpusim.pairwise_similarity(first, second, device=device)
        assert on_device(result) == (on_device(first) or on_device(second))
        same(to_host(result), EXPECTED)


def test_the_argument_overrides_the_environment(gpu, monkeypatch):
    monkeypatch.setenv("GPUSIM_DEVICE", " CUDA ")
    assert (backend.place(None, X).xp, backend.place("cpu", X).xp) == (gpu, np)
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")
    assert (backend.place(None, gpu.asarray(X)).xp, backend.place("auto", gpu.asarray(X)).xp) == (np, gpu)


def test_an_unknown_device_is_named(monkeypatch):
    with pytest.raises(ValueError, match="device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not 'gpu'"):
        gpusim.cosine([1], [1], device="gpu")
    monkeypatch.setenv("GPUSIM_DEVICE", "tpu")
    with pytest.raises(ValueError, match="GPUSIM_DEVICE must be"):
        gpusim.cosine([1], [1])


def test_auto_takes_the_gpu_only_where_it_wins(gpu, monkeypatch):
    def chosen(cpu_seconds, copied_bytes=0):
        return backend.place("auto", X, cost=backend.Cost(cpu_seconds, lambda card: 0, copied_bytes, 0)).xp

    monkeypatch.setattr(cards, "_gpu_started_in", None)
    monkeypatch.setattr(backend, "_forgone_seconds", 0.0)
    assert chosen(cpu_seconds=5, copied_bytes=1e11) is np
    assert [chosen(cpu_seconds=0.4) for _ in range(3)] == [np, np, gpu]  # together they repay starting it
    monkeypatch.setattr(cards, "_gpu_started_in", os.getpid())
    assert (chosen(cpu_seconds=1e-4), chosen(cpu_seconds=1e-2)) == (np, gpu)


def test_work_happens_on_the_inputs_card(gpu, second_card):
    with gpu.cuda.Device(second_card):
        there, reals = gpu.asarray(X), gpu.asarray(X * 0.5)
    for result in (
        gpusim.pairwise_similarity(there),
        gpusim.pairwise_similarity(list(reals), device="cuda:1"),
        gpusim.top_k(gpusim.Fingerprints.from_dense(there)[::2], k=1)[0],
        gpusim.threshold_search(there, threshold=0.5).indices,
        gpusim.butina(there, threshold=0.5).labels,
        gpusim.maxmin(there, k=3, first=0),
    ):
        assert result.device.id == second_card
    with pytest.raises(ValueError, match="different GPUs"):
        gpusim.pairwise_similarity(there, gpu.asarray(X))
    with pytest.raises(ValueError, match='device is "cuda:0", but the input is on cuda:1'):
        gpusim.pairwise_similarity(there, device="cuda:0")


def test_a_card_by_its_number(gpu, second_card):
    cards = set()
    scores = gpusim.pairwise_similarity(X, device="cuda:1", progress=lambda share: cards.add(gpu.cuda.Device().id))
    same(scores, EXPECTED)
    assert (cards, gpu.cuda.Device().id) == ({1}, 0)
    there = backend.to_device(gpu.asarray(X), "cuda:1")
    assert there.device.id == 1
    assert backend.to_device(there, "cuda") is backend.to_device(there, "cuda:1") is there
    same(backend.to_device(there, "cpu"), X)
    assert [backend.residence(name, 1) for name in ("cpu", "auto", "cuda:1")] == ["cpu", "cuda", "cuda:1"]


def test_a_card_that_is_not_there(gpu):
    with pytest.raises(RuntimeError, match='device="cuda:99", but the last CUDA device that CuPy finds is cuda:'):
        gpusim.cosine([1], [1], device="cuda:99")


def test_a_torch_device():
    torch = pytest.importorskip("torch")
    devices = [torch.device(name) for name in ("cpu", "cpu:0", "cuda", "cuda:3")]
    assert list(map(backend.device_name, devices)) == ["cpu", "cpu", "cuda", "cuda:3"]
    same(gpusim.pairwise_similarity(X, device=devices[0]), EXPECTED)
    with pytest.raises(ValueError, match="not 'meta'"):
        gpusim.pairwise_similarity(X, device=torch.device("meta"))


def test_a_memory_pool_limit_counts_as_full(gpu):
    pool, rows = gpu.get_default_memory_pool(), gpu.ones((5000, 8))
    pool.set_limit(pool.used_bytes() + 9 * 10**7)
    try:
        assert (backend.fits(gpu, 44 * 10**6), backend.fits(gpu, 46 * 10**6)) == (True, False)
        assert backend.n_that_fit(gpu, 100, 2 * 10**6) == 22
        assert backend.residence("cuda", 46 * 10**6) == "cpu"
        with pytest.raises(MemoryError, match=r"0\.09 GB is free"):
            gpusim.pairwise_similarity(rows)
    finally:
        pool.set_limit(0)


def test_a_0d_array_serves_as_a_number(xp):
    """As a reduction gives them: NumPy's are scalars, and CuPy's are arrays."""
    rows, two, half = xp.asarray(X), xp.asarray([1, 2]).max(), xp.asarray([0.5, 0]).max()
    for number in two, xp.asarray(2):
        same(to_host(gpusim.top_k(rows, k=number)[0]), ranking(EXPECTED, True)[:, :2])
        assert gpusim.maxmin(rows, k=2, first=[number, 0]).tolist() == [2, 0]
    neighbors = gpusim.threshold_search(rows, rows, threshold=half)
    assert sorted(neighbors[two][0].tolist()) == np.flatnonzero(EXPECTED[2] >= 0.5).tolist()
    with pytest.raises(TypeError, match="k must be a whole number"):
        gpusim.top_k(rows, k=half)


def test_a_list_of_rows(xp):
    rows = list(xp.asarray(X))
    scores = gpusim.pairwise_similarity(rows, [X[0], *rows[1:]])
    assert backend.namespace(scores) is xp
    same(to_host(scores), EXPECTED)
    with pytest.raises(ValueError, match="X is not a rectangular array"):
        gpusim.pairwise_similarity([rows[0], rows[1][:-1]])


def test_bfloat16(xp):
    rows = xp.asarray(np.array([[3, 4], [4, 3]], pytest.importorskip("ml_dtypes").bfloat16))
    scores = gpusim.pairwise_similarity(rows, metric="cosine")
    same(to_host(scores), np.float32([[1, 0.96], [0.96, 1]]), strict=True)


class Foreign:
    """Another library's GPU array, known only by DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_arrays_are_not_copied(gpu):
    array = gpu.asarray(X)
    assert backend.as_array(Foreign(array), "X").data.ptr == array.data.ptr
    same(gpusim.pairwise_similarity(Foreign(array)).get(), EXPECTED)


def test_input_made_on_another_stream(gpu):
    with gpu.cuda.Stream(non_blocking=True):
        fingerprints = gpusim.Fingerprints.from_dense(gpu.asarray(X))
        first = gpusim.pairwise_similarity(fingerprints)
    same(gpusim.pairwise_similarity(fingerprints).get(), EXPECTED)
    same(first.get(), EXPECTED)


@pytest.mark.parametrize("own_stream", [False, True])
def test_pytorchs_stream_is_used_and_ordered_with_cupys(gpu, monkeypatch, own_stream):
    theirs = gpu.cuda.Stream(non_blocking=True)
    ours = gpu.cuda.Stream(non_blocking=True) if own_stream else gpu.cuda.Stream.null
    current = SimpleNamespace(cuda_stream=theirs.ptr)
    torch_cuda = SimpleNamespace(is_initialized=lambda: True, current_stream=lambda card: current)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=torch_cuda))
    used, other = (ours, theirs) if own_stream else (theirs, ours)
    with other:
        values = gpu.arange(3)
    with ours, backend.place("auto", values).active():
        assert gpu.cuda.get_current_stream().ptr == used.ptr
        doubled = values + values
    assert doubled.get(stream=other).tolist() == [0, 2, 4]


def test_a_tensor_that_its_stream_has_yet_to_write(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    source = torch.as_tensor(X, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros_like(source)
        torch.cuda._sleep(10**8)
        tensor.copy_(source)
        same(torch.from_dlpack(gpusim.pairwise_similarity(tensor)).cpu().numpy(), EXPECTED)


def test_host_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([3.0, 4.0], dtype=torch.bfloat16, requires_grad=True)
    assert gpusim.cosine(tensor, torch.tensor([4, 3])) == 0.96
    indices, scores = gpusim.top_k([tensor, tensor.flip(0)], k=torch.tensor(1), metric="cosine")
    same(indices, [[1], [0]])
    same(scores, np.float32([[0.96], [0.96]]))


SHARDED = """
import jax, numpy as np, gpusim
rows = np.float32([[3, 4], [4, 3], [0, 1], [1, 0]])
split = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.sharding.PartitionSpec("rows"))
for array in jax.numpy.asarray(rows), jax.device_put(rows, split), jax.device_put(rows.astype("bfloat16"), split):
    print(len(array.devices()), *gpusim.pairwise_similarity(array, metric="cosine")[0])
"""


def test_jax_arrays_whole_and_sharded():
    pytest.importorskip("jax")
    printed = run(SHARDED, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert printed.splitlines() == [f"{n_devices} 1.0 0.96 0.8 0.6" for n_devices in (1, 2, 2)]


TF32 = """
import cupy
from gpusim.backend import matmul
a, b = cupy.zeros((2, 256, 256), "float32")
a[:, 0], b[:, 0] = 2049, 1
print(set(matmul(a, b).ravel().tolist()), float((a @ b.T).max()))
"""


def test_tf32_leaves_products_whole(gpu):
    ours, plain = run(TF32, CUPY_TF32="1").split()  # CuPy reads the setting once
    assert ours == "{2049.0}"
    assert plain != "2049.0" or not EMULATED  # a card need not take up the offer
