"""Fixtures that run one suite over every array module and engine.

`xp` is an array module: NumPy, the strict stand-in for CuPy, or CuPy on a GPU. `engine` also forces the
choice of engine, and is the array module that the test's inputs should be on.
"""

import math
import os

import numpy as np
import pytest

from gpusim import backend
from gpusim.runtime import pricing

from . import standin
from .standin import shim


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, the tests that need a GPU")


def require_tool(problem):
    """Skip a test for want of a tool, except in CI, which must have them all."""
    if problem:
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(problem)


@pytest.fixture(autouse=True)
def _no_history(monkeypatch):
    """Under "auto" the engine depends on earlier jobs. Here it is never Numba's, unless a test asks for that."""
    monkeypatch.delenv("GPUSIM_ENGINE", raising=False)
    monkeypatch.setattr(pricing, "STARTUP_SECONDS", math.inf)
    for name in "_lost_seconds", "_looked_up", "_in_use", "_failed", "_ledger":
        monkeypatch.setattr(pricing, name, type(getattr(pricing, name))())


def array_module(name, request):
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu" if name == "numpy" else "auto")
    if name == "numpy":
        return np
    if name == "standin":
        return standin.install(monkeypatch)
    if problem := backend.gpu_problem():
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)(f"no GPU: {problem}")
    return backend.require_gpu()


@pytest.fixture(params=["numpy", "standin", "cupy"])
def xp(request):
    return array_module(request.param, request)


@pytest.fixture(params=["gemm-numpy", "cpu-numpy", "gemm-standin", "cuda-standin", "gemm-cupy", "cuda-cupy"])
def engine(request, monkeypatch):
    name, module = request.param.split("-")
    monkeypatch.setenv("GPUSIM_ENGINE", name)
    if request.param == "cuda-standin":
        require_tool(shim.PROBLEM)
    return array_module(module, request)


@pytest.fixture(params=["interpreted", "compiled"])
def kernels(request, monkeypatch):
    """Runs a test with and without the Numba kernels that small jobs do not wait for."""
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu" if request.param == "compiled" else "gemm")
