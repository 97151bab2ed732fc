"""What NVIDIA's compiler makes of the kernels."""

import numpy as np
import pytest

from gpusim import Metric, Tversky
from gpusim.accelerators.cuda import source
from gpusim.accelerators.cuda.launch import CudaKernel
from gpusim.accelerators.cuda.tiles import formula_kernel, histogram_kernel
from gpusim.metrics import METRICS, resolve

from ..conftest import require_tool
from . import nvrtc
from .conftest import elementwise

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
BIT_METRICS = [metric for metric in METRICS.values() if metric.bounded and not metric.masked]
BIT_METRICS += [resolve(Tversky(1, 2)), resolve(Tversky(2, 2))]


@pytest.fixture(autouse=True)
def _compiler():
    require_tool(nvrtc.PROBLEM)


def tile_kernels(metric, tensor_cores=True):
    variants = [(metric, SINGLE), (metric, DOUBLE), (metric.as_distance(), DOUBLE)]
    matrices = [
        CudaKernel.of("matrix", each, Real=each.arithmetic(dtype, 2048), Score=dtype, BIT_PRODUCT=tensor_cores)
        for each, dtype in variants
    ]
    return matrices + [
        CudaKernel.of("search_bits", metric, Keeper=keeper, BIT_PRODUCT=tensor_cores, SKETCHED=False)
        for keeper in ("Batch", "BestHits")
    ]


def every_kernel():
    tanimoto, custom = METRICS["tanimoto"], Metric(lambda xy, xx, yy, n: xy - (xx + yy) / 2)
    others = [CudaKernel(name) for name in ("arrange", "rank", "sketch", "sum_counts")]
    others += [
        formula_kernel(tanimoto.as_distance(), SINGLE, DOUBLE, DOUBLE),
        histogram_kernel(tanimoto, True, np.dtype(np.uint16), np.dtype(np.int32), SINGLE, SINGLE),
        CudaKernel.of("search_bits", tanimoto, False, Keeper="BestHits", BIT_PRODUCT=True, SKETCHED=True),
        CudaKernel.of("search_groups", tanimoto, Keeper="Batch", BIT_PRODUCT=True, SKETCHED=False, GROUP_ROWS=8),
        CudaKernel.of("search_sums", tanimoto, False, Dot=np.uint32, Keeper="BestHits"),
        CudaKernel.of("count_products", Dot=np.uint64),
        CudaKernel.of("sum_pairs", X=np.float16, Y="Word", TERMS="dots"),
        CudaKernel.of("score_pairs", tanimoto, False),
    ]
    for metric, keeper in (tanimoto, "BestHits"), (custom, "Batch"):
        facts = {"BOUNDED": metric.bounded, "SCALE_FREE": False, "UNSCALED": False, "DISTANCE": False}
        others += [CudaKernel.of("search_halves", metric, False, X=SINGLE, Y=np.float16, Keeper=keeper, **facts)]
    others += [CudaKernel.of(name, X=SINGLE, DISTANCE=False) for name in ("find_centre", "to_halves")]
    others += [CudaKernel.of(name, A=np.int8, B=np.int64) for name in ("label_ranges", "count_pairs")]
    return tile_kernels(tanimoto) + others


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


@pytest.mark.parametrize("tensor_cores", [True, False], ids=["T4", "GTX 1650"])
def test_turing_uses_its_tensor_cores_if_it_has_any(tensor_cores):
    for kernel in tile_kernels(METRICS["tanimoto"], tensor_cores)[::4]:
        code = nvrtc.disassemble(nvrtc.compile_kernel(kernel, 75)[0])
        assert ("BMMA.88128.XOR.POPC" in code) == ("MMA" in code) == tensor_cores


def test_the_compiler_fuses_no_multiply_with_an_add():
    code = nvrtc.disassemble(nvrtc.compile_kernel(elementwise("xy * xx + yy", DOUBLE), 90)[0])
    assert "DMUL" in code
    assert "DFMA" not in code
