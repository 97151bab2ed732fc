"""The default device on slow, busy and ROCm cards, all of them emulated."""

import os

import numpy as np
import pytest

import gpusim
from gpusim import CountFingerprints, Fingerprints, Vectors, backend, engines
from gpusim.backend import to_host
from gpusim.metrics import resolve
from gpusim.rows import as_operands
from gpusim.runtime import cards
from gpusim.runtime.threads import thread_limit

MEGABYTE = 1 << 20
SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


@pytest.fixture
def meters(emulation, monkeypatch):
    """The emulation's counters, in a process where CuPy has started."""
    from hostcuda import counting

    monkeypatch.setattr(cards, "_gpu_started_in", os.getpid())
    return counting


def chosen(kind, n_rows, dtype=None):
    """The array module that "auto" takes on 8 cores, for 2,048 bits or 768 real values."""
    if kind == "bits":
        rows = Fingerprints(np.zeros((1, 32), np.uint64), 2048)
    else:
        rows = Vectors.borrowed(np.broadcast_to(np.array(0.5, kind), (1, 768)), "X")
    with thread_limit(8):
        return engines.place("auto", as_operands(rows, None, resolve("cosine")), 0, n_rows**2, dtype).xp.__name__


@pytest.mark.parametrize(
    ("gpu", "bits", "float64_matrix"),
    [("cupy-T4", "cupy", "numpy"), ("cupy-GTX 1650", "numpy", "numpy"), ("cupy-RTX 4060", "cupy", "numpy")],
    indirect=["gpu"],
)
def test_auto_prices_the_cards_arithmetic(meters, bits, float64_matrix):
    assert chosen("bits", 10**6) == bits
    assert chosen("float64", 10**5, DOUBLE) == float64_matrix


@pytest.mark.parametrize("gpu", ["cupy-T4"], indirect=True)
def test_a_search_of_float64_is_priced_as_float16(meters):
    assert [chosen("float64", 10**5), chosen("float32", 10**5, SINGLE)] == ["cupy", "cupy"]


@pytest.mark.parametrize(
    ("name", "has_them"),
    [("Tesla T4", True), ("NVIDIA T4G", True), ("Quadro RTX 4000", True), ("Quadro T400", False), ("GTX 1660", False)],
)
def test_which_turing_cards_have_tensor_cores(name, has_them):
    assert bool(cards.TURING_WITH_TENSOR_CORES.search(name)) == has_them


@pytest.mark.parametrize("gpu", ["cupy-T4"], indirect=True)
def test_host_input_leaves_a_busy_card_alone(meters):
    with meters.only_free(100 * MEGABYTE):
        assert chosen("bits", 10**6) == "numpy"
        assert backend.residence("auto", MEGABYTE) == "cpu"
    with meters.only_free(400 * MEGABYTE):
        assert chosen("bits", 10**6) == "cupy"


def rows_of(kind, n_rows):
    values = np.random.default_rng(n_rows).poisson(0.4, (n_rows, 40))
    if kind == "reals":
        return Vectors(values + np.random.default_rng(0).random(values.shape))
    return Fingerprints.from_dense(values > 0) if kind == "bits" else CountFingerprints.from_dense(values)


def _listed(hits):
    return hits.indptr, hits.indices, hits.scores


JOBS = [
    lambda x, y, **options: gpusim.top_k(x, y, k=3, **options),
    lambda x, y, **options: _listed(gpusim.threshold_search(x, y, threshold=0.75, **options)),
    lambda x, y, **options: gpusim.similarity_histogram(x, y, bins=[0, 0.2345, 0.7891], **options),
    lambda x, y, **options: [gpusim.paired_similarity(y[1:], y[:-1], **options)],
    lambda x, y, **options: [gpusim.pairwise_similarity(x, y, **options)],
]


def assert_equals_the_cpu(job, x, y, device):
    for ours, expected in zip(job(x, y, device=device), job(x.to("cpu"), y.to("cpu"), device="cpu"), strict=True):
        np.testing.assert_allclose(to_host(ours), expected, rtol=1e-13)


@pytest.mark.parametrize("kind", ["bits", "counts", "reals"])
@pytest.mark.parametrize("resident", [False, True])
def test_tiles_shrink_to_the_free_memory(meters, monkeypatch, kind, resident):
    """The float64 matrix alone would take three times what is free."""
    monkeypatch.setattr(backend, "UNCHECKED_CARD_BYTES", 1 << 14)
    x, y = (rows_of(kind, n_rows).to("cuda" if resident else "cpu") for n_rows in (300, 2600))
    for job in JOBS[: 4 if resident else 5]:
        with meters.only_free(2 * MEGABYTE):
            assert_equals_the_cpu(job, x, y, "cuda")


@pytest.mark.parametrize("kind", ["bits", "counts", "reals"])
def test_rocm_takes_plain_cupy_calls(meters, emulation, monkeypatch, kind):
    from gpusim.accelerators.cuda.source import DIRECTORY

    with monkeypatch.context() as briefly:  # CuPy itself would look for ROCm's compiler
        briefly.setattr(emulation.cuda.runtime, "is_hip", True)
        card = cards._card.__wrapped__(emulation, 0)
    monkeypatch.setattr(cards, "_card", lambda cupy, number: card)
    x, y = (rows_of(kind, n_rows).to("cuda") for n_rows in (9, 30))
    with meters.counting() as counts:
        for job in JOBS:
            assert_equals_the_cpu(job, x, y, "auto")
        labels = emulation.arange(30) % 4
        assert gpusim.fowlkes_mallows_index(labels, labels) == 1
    assert not {file.stem for file in DIRECTORY.glob("*.cu")} & set(counts.names)


def test_float32_is_widened_exactly_with_no_ptx(gpu):
    values = np.array([0, 1, 0x7FFFFF, 0x800000, 0x3F800001, 0x7F800000], np.uint32)
    values = np.concatenate([values, values | 1 << 31]).view(np.float32)
    assert to_host(backend.widened(gpu.asarray(values)[::-1])).tobytes() == values[::-1].astype(np.float64).tobytes()
    assert "asm" not in backend._widening_kernel().operation
