"""Fixtures that run one suite over every array module and engine.

`xp` is an array module: NumPy, or CuPy on a GPU or on the host emulation. `engine` also forces the choice of engine,
and is the array module that the test's inputs should be on. `-k cupy` selects every test that needs CuPy.
"""

import os
import sys

import numpy as np
import pytest

from gpusim import backend
from gpusim.runtime import pricing

EMULATED = "hostcuda" in sys.modules  # in an environment that tests/emulation/build has made
EMULATED_CARDS = ["H100", "T4", "GTX 1650", "RTX 4060"]


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, the tests that need a GPU")


def require_tool(problem):
    """Skip a test for want of a tool, except in CI, which must have them all."""
    if problem:
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(problem)


@pytest.fixture(autouse=True)
def _no_history(monkeypatch):
    """Under "auto" the engine depends on the process's earlier jobs, so each test starts as a new process does."""
    monkeypatch.delenv("GPUSIM_ENGINE", raising=False)
    for name in "_numpy_seconds", "_in_use", "_failed":
        monkeypatch.setattr(pricing, name, type(getattr(pricing, name))())


def array_module(name, request):
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu" if name == "numpy" else "auto")
    if name == "numpy":
        return np
    if problem := backend.gpu_problem():
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)(f"no GPU: {problem}")
    if EMULATED:
        from hostcuda.linking import guard_allocations

        guard_allocations()
        # Each reduction that CuPy builds from CUB's headers takes 5 s to compile. Its precompiled ones stay on.
        backend.require_gpu()._core.set_reduction_accelerators([])
    return backend.require_gpu()


@pytest.fixture(params=["numpy", "cupy"])
def xp(request):
    return array_module(request.param, request)


@pytest.fixture(params=["cupy"])
def gpu(request):
    """CuPy alone. A parameter such as "cupy-T4" makes that card of the emulation current."""
    cupy, model = array_module("cupy", request), request.param.partition("-")[2]
    if model and not EMULATED:
        pytest.skip("needs the host emulation")
    with cupy.cuda.Device(EMULATED_CARDS.index(model) if model else None):
        yield cupy


@pytest.fixture
def second_card(request):
    if array_module("cupy", request).cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return 1


@pytest.fixture
def emulation(gpu):
    """CuPy on the emulation, for a test that would spoil a real card's context."""
    if not EMULATED:
        pytest.skip("needs the host emulation")
    yield gpu
    sys.modules["hostcuda.linking"].forget_fault()


@pytest.fixture(params=["gemm-numpy", "cpu-numpy", "gemm-cupy", "cuda-cupy"])
def engine(request, monkeypatch):
    name, module = request.param.split("-")
    monkeypatch.setenv("GPUSIM_ENGINE", name)
    return array_module(module, request)


@pytest.fixture(params=["interpreted", "compiled"])
def kernels(request, monkeypatch):
    """Runs a test with and without the Numba kernels that small jobs do not wait for."""
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu" if request.param == "compiled" else "gemm")
