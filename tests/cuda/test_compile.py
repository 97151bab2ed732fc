"""What NVIDIA's compiler makes of the kernels."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpusim import Tversky
from gpusim.engines.cuda import source
from gpusim.engines.cuda.formula import formula_kernel
from gpusim.engines.cuda.launch import CudaKernel
from gpusim.engines.cuda.threshold import threshold_kernel
from gpusim.engines.cuda.tiles import matrix_kernel
from gpusim.engines.cuda.top_k import top_k_kernel
from gpusim.metrics import METRICS, resolve

from ..conftest import require_tool
from . import nvrtc
from .conftest import elementwise

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
BIT_METRICS = [metric for metric in METRICS.values() if not metric.masked]
BIT_METRICS += [resolve(Tversky(1, 2)), resolve(Tversky(2, 2))]


@pytest.fixture(autouse=True)
def _compiler():
    require_tool(nvrtc.PROBLEM)


def tile_kernels(metric):
    job, distances = (SimpleNamespace(metric=m, x=np.empty((0, 2048))) for m in (metric, metric.as_distance()))
    matrices = [matrix_kernel(job, SINGLE), matrix_kernel(job, DOUBLE), matrix_kernel(distances, DOUBLE)]
    return [*matrices, threshold_kernel(job), top_k_kernel(job)]


def every_kernel():
    others = [CudaKernel("arrange"), CudaKernel("rank"), formula_kernel(METRICS["cosine"], SINGLE, SINGLE, SINGLE)]
    others += [formula_kernel(METRICS["tanimoto"].as_distance(), SINGLE, DOUBLE, DOUBLE)]
    for a, b in (np.int32, np.int64), (np.int8, np.uint16):
        others += [CudaKernel.of(name, A=a, B=b) for name in ("label_ranges", "count_pairs")]
    return tile_kernels(METRICS["tanimoto"]) + others


def assert_spills_nothing(kernel, capability):
    _, log = nvrtc.compile_kernel(kernel, capability)
    assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in log


def test_no_kernel_is_left_out():
    assert {kernel.name for kernel in every_kernel()} == {file.stem for file in source.DIRECTORY.glob("*.cu")}


@pytest.mark.parametrize("capability", [75, 80, 90, 120])
def test_every_kernel_compiles(capability):
    for kernel in every_kernel():
        cubin, log = nvrtc.compile_kernel(kernel, capability)
        assert cubin.startswith(b"\x7fELF")
        assert "warning" not in log
        if capability == 90:
            assert_spills_nothing(kernel, capability)


@pytest.mark.parametrize("metric", BIT_METRICS, ids=lambda metric: metric.formula.__name__)
def test_no_formula_spills_on_hopper(metric):
    for kernel in tile_kernels(metric):
        assert_spills_nothing(kernel, 90)


def test_hopper_runs_the_product_on_tensor_cores():
    for kernel in tile_kernels(METRICS["tanimoto"]):
        code = nvrtc.disassemble(nvrtc.compile_kernel(kernel, 90)[0])
        assert "BMMA.168256.AND.POPC" in code
        assert "LDG.E.128" in code


def test_turing_counts_bits_without_tensor_cores():
    code = nvrtc.disassemble(nvrtc.compile_kernel(tile_kernels(METRICS["tanimoto"])[0], 75)[0])
    assert "POPC" in code
    assert "MMA" not in code


def test_the_compiler_fuses_no_multiply_with_an_add():
    code = nvrtc.disassemble(nvrtc.compile_kernel(elementwise("xy * xx + yy", DOUBLE), 90)[0])
    assert "DMUL" in code
    assert "DFMA" not in code
