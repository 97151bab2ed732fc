"""A strict stand-in for CuPy, which runs gpusim's GPU code path on NumPy.

It accepts only the names and parameters that real CuPy has (cupy_api.txt), rejects host arrays and implicit
conversion, and mimics the differences that break code written for NumPy. Its `RawKernel` runs the real
kernel sources on the CPU (shim/). A test that passes on it has not run on a GPU.
"""

import sys

from gpusim import backend
from gpusim.engines.cuda.launch import Kernel

from . import cupy, shim


def install(monkeypatch):
    """Make the stand-in the process's CuPy for one test, and return it."""
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cublas", cupy._cublas)
    monkeypatch.setattr(backend, "_probe_gpu", lambda number: None)
    # Under "auto", host arrays stay on the host, as they do before a GPU has started.
    monkeypatch.setattr(backend, "_gpu_started_in", None)
    monkeypatch.setattr(backend, "_forgone_seconds", 0.0)
    if shim.PROBLEM:
        monkeypatch.setattr(Kernel, "passes", lambda *_: False)
    return cupy
