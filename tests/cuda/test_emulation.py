"""The emulation's power to find faults, shown by planting them."""

import numpy as np
import pytest

import gpusim
from gpusim.accelerators.cuda.labels import count_pairs
from gpusim.tiles import matrix

from ..oracle import bit_matrix, random_bits

X = random_bits(0, 20, 300)


@pytest.mark.parametrize(
    ("old", "new", "symptom"),
    [
        ("{%4, %5, %6, %7}", "{%4, %6, %5, %7}", "wrong results"),
        ("__syncthreads();\n        for_each", "for_each", "wrong results"),
        # The array ends 512 entries after the first total. A read much further on could land in another array.
        ("y.totals[right]", "y.totals[right + 512]", "outside the arrays of this card"),
        ("PITCH = WARP + 8", "PITCH = WARP - 2", "misaligned|outside a shared"),
        ("if (height <= 0) return;", "if (height <= lane()) return;", "wrong results|part of a warp"),
    ],
    ids=["swapped fragments", "missing barrier", "read past the end", "shared overrun", "divergence"],
)
def test_a_fault_in_a_kernel(emulation, sabotage, old, new, symptom):
    sabotage(old, new)
    with pytest.raises(RuntimeWarning, match=symptom):
        (
            count_pairs(emulation.arange(3), emulation.arange(3), 0, 0, (3, 3)),
            gpusim.pairwise_similarity(X, device="cuda"),
        )


PROBE = """
extern "C" __global__ void probe(char* bytes, int at, int shared_at) {
    __shared__ volatile char first[16], second[16];
    first[shared_at] = second[0] = 1;
    bytes[at] = first[0] + second[0];
}
"""


@pytest.mark.parametrize(
    ("size", "at", "shared_at", "symptom"),
    [(5, 5, 0, "this card"), (512, 512, 0, "this card"), (5, -1, 0, "this card"), (5, 0, 16, "a shared array")],
)
def test_an_overrun_by_one_byte(emulation, size, at, shared_at, symptom):
    _, array, _ = (emulation.empty(size, np.int8) for _ in range(3))
    probe = emulation.RawKernel(PROBE, "probe")
    probe((1,), (1,), (array, np.int32(size - 1), np.int32(0)))
    assert array.get()[-1] == 2
    probe((1,), (1,), (array, np.int32(at), np.int32(shared_at)))
    with pytest.raises(RuntimeError, match=symptom):
        array.get()


def test_an_array_on_another_card(emulation):
    with emulation.cuda.Device(1):
        there = emulation.empty(1, np.int8)
    emulation.RawKernel(PROBE, "probe")((1,), (1,), (np.uint64(there.data.ptr), np.int32(0), np.int32(0)))
    with pytest.raises(RuntimeError, match="this card"):
        emulation.cuda.Device().synchronize()


def test_reused_memory_is_poisoned(emulation):
    address = emulation.zeros(7, np.int8).data.ptr
    fresh = emulation.empty(7, np.int8)
    assert fresh.data.ptr == address
    assert fresh.get().all()


def test_a_host_array_left_on_the_host(emulation, monkeypatch):
    monkeypatch.setattr(gpusim.backend, "move", lambda array, xp: array)
    with pytest.raises((TypeError, RuntimeWarning), match=r"CuPy array|numpy\.ndarray"):
        gpusim.pairwise_similarity(emulation.asarray(X * 0.5), X * 0.5)


def test_a_missing_wait(emulation, monkeypatch):
    expected = bit_matrix(X, X, "tanimoto")
    assert np.array_equal(gpusim.pairwise_similarity(X, device="cuda"), expected)
    monkeypatch.setattr(matrix, "wait", lambda xp: None)
    assert not np.array_equal(gpusim.pairwise_similarity(X[::-1], device="cuda"), expected[::-1, ::-1])


def test_a_sum_depends_on_its_rows_alignment_as_cubs_does(emulation):
    rows = np.random.default_rng(0).random((20, 1, 2049)).repeat(2, axis=1)
    sums = emulation.asarray(rows).sum(axis=2).get()
    np.testing.assert_allclose(sums, rows.sum(axis=2), rtol=1e-14)
    assert (sums[:, 0] != sums[:, 1]).any()
