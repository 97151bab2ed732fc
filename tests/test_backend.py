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

from .oracle import bit_matrix, random_bits

on_gpus = pytest.mark.parametrize("xp", ["standin", "cupy"], indirect=True)
on_standin = pytest.mark.parametrize("xp", ["standin"], indirect=True)
on_real_gpu = pytest.mark.parametrize("xp", ["cupy"], indirect=True)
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
assert backend.place("auto", cpu_seconds=1e6) is backend.HOST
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
    monkeypatch.setattr(backend, "_gpu_started_in", os.getpid() + 1)
    assert backend.place("auto", X, cpu_seconds=1e6) is backend.HOST
    with pytest.raises(RuntimeError, match="spawn"):
        gpusim.pairwise_similarity(X, device="cuda")


@on_gpus
@pytest.mark.parametrize("device", ["auto", "cpu", "cuda"])
def test_results_come_back_where_the_input_lives(xp, device):
    for first, second in (X, X), (xp.asarray(X), X), (X, xp.asarray(X)), (xp.asarray(X), None):
        result = gpusim.pairwise_similarity(first, second, device=device)
        assert on_device(result) == (on_device(first) or on_device(second))
        same(to_host(result), EXPECTED)


@on_gpus
def test_the_argument_overrides_the_environment(xp, monkeypatch):
    monkeypatch.setenv("GPUSIM_DEVICE", " CUDA ")
    assert (backend.place(None, X).xp, backend.place("cpu", X).xp) == (xp, np)
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")
    assert (backend.place(None, xp.asarray(X)).xp, backend.place("auto", xp.asarray(X)).xp) == (np, xp)


def test_an_unknown_device_is_named(monkeypatch):
    with pytest.raises(ValueError, match="device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not 'gpu'"):
        gpusim.cosine([1], [1], device="gpu")
    monkeypatch.setenv("GPUSIM_DEVICE", "tpu")
    with pytest.raises(ValueError, match="GPUSIM_DEVICE must be"):
        gpusim.cosine([1], [1])


@on_standin
def test_auto_takes_the_gpu_only_where_it_wins(xp, monkeypatch):
    def chosen(**cost):
        return backend.place("auto", X, **cost).xp

    assert chosen(cpu_seconds=5, copied_bytes=1e11) is np
    assert [chosen(cpu_seconds=0.4) for _ in range(3)] == [np, np, xp]  # together they repay starting it
    monkeypatch.setattr(backend, "_gpu_started_in", os.getpid())
    assert (chosen(cpu_seconds=1e-4), chosen(cpu_seconds=1e-2)) == (np, xp)


@on_standin
def test_work_happens_on_the_inputs_card(xp):
    with xp.cuda.Device(1):
        there, reals = xp.asarray(X), xp.asarray(X * 0.5)
    for result in (
        gpusim.pairwise_similarity(there),
        gpusim.pairwise_similarity(reals),
        gpusim.top_k(gpusim.Fingerprints.from_dense(there)[::2], k=1)[0],
        gpusim.threshold_search(there, threshold=0.5).indices,
        gpusim.butina(there, threshold=0.5).labels,
        gpusim.maxmin(there, k=3, first=0),
    ):
        assert result.device.id == 1
    with pytest.raises(ValueError, match="different GPUs"):
        gpusim.pairwise_similarity(there, xp.asarray(X))


@on_standin
def test_a_memory_pool_limit_counts_as_full(xp, monkeypatch):
    pool = SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 10**8, used_bytes=lambda: 10**7)
    monkeypatch.setattr(xp, "get_default_memory_pool", lambda: pool)
    with pytest.raises(MemoryError, match=r"0\.09 GB is free"):
        gpusim.pairwise_similarity(xp.ones((5000, 8)))


class Foreign:
    """Another library's GPU array, known only by DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@on_gpus
def test_dlpack_arrays_are_not_copied(xp):
    array = xp.asarray(X)
    assert backend.as_array(Foreign(array), "X").data.ptr == array.data.ptr
    same(gpusim.pairwise_similarity(Foreign(array)).get(), EXPECTED)


@on_gpus
def test_input_made_on_another_stream(xp):
    with xp.cuda.Stream(non_blocking=True):
        fingerprints = gpusim.Fingerprints.from_dense(xp.asarray(X))
        first = gpusim.pairwise_similarity(fingerprints)
    same(gpusim.pairwise_similarity(fingerprints).get(), EXPECTED)
    same(first.get(), EXPECTED)


@on_standin
def test_pytorchs_stream_is_used_and_ordered_with_cupys(xp, monkeypatch):
    stream = SimpleNamespace(cuda_stream=77)
    torch_cuda = SimpleNamespace(is_initialized=lambda: True, current_stream=lambda card: stream)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=torch_cuda))
    waits = []
    monkeypatch.setattr(xp.cuda.Stream, "wait_event", lambda self, event: waits.append((self.ptr, event.stream.ptr)))
    with backend.place("auto", xp.ones(1)).active():
        assert xp.cuda.get_current_stream().ptr == 77
    assert waits == [(77, 0), (0, 77)]
    with xp.cuda.Stream() as own, backend.place("auto", xp.ones(1)).active():
        assert xp.cuda.get_current_stream() is own
    assert waits[2:] == [(own.ptr, 77), (77, own.ptr)]


@on_real_gpu
def test_a_tensor_that_its_stream_has_yet_to_write(xp):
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


TF32 = """
import cupy
from gpusim.backend import matmul
a, b = cupy.zeros((2, 256, 256), "float32")
a[:, 0], b[:, 0] = 2049, 1
print(set(matmul(a, b).ravel().tolist()))
"""


@on_real_gpu
def test_tf32_leaves_products_whole(xp):
    assert run(TF32, CUPY_TF32="1") == "{2049.0}\n"  # CuPy reads the setting once


@on_standin
def test_tf32_leaves_products_whole_on_the_standin(xp, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    a, b = xp.asarray([[2049, 0]], np.float32), xp.asarray([[1, 0]], np.float32)
    assert ((a @ b.T).item(), backend.matmul(a, b).item()) == (2048, 2049)
    assert gpusim.pairwise_similarity(a * 0.5, b * 0.5, metric="cosine").item() == 1
