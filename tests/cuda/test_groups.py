"""The threshold search over groups of rows."""

from dataclasses import replace

import numpy as np
import pytest

from gpusim import Tversky
from gpusim.accelerators import grouping
from gpusim.accelerators.cuda import Bits, groups, launch, search, sides

from ..oracle import bit_matrix, random_bits
from .test_bits import check_threshold, job_of, on_each_product


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """Every job has groups, and this lists the kernels that run."""
    monkeypatch.setattr(grouping, "MIN_ROWS", 1)
    monkeypatch.setattr(grouping, "REPAYING_QUERIES", 1)
    names, run = [], launch.CudaKernel.launch
    monkeypatch.setattr(
        launch.CudaKernel, "launch", lambda self, *a, **k: (names.append(self.name), run(self, *a, **k))
    )
    return names


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(groups, "MAX_PASSING_SHARE", 1)


def families(n_rows):
    """Sparse rows in families of 16 near-copies."""
    random = np.random.default_rng(0)
    parents = np.argsort(random.random((n_rows // 16 + 1, 1024)), axis=1) < 12
    return random.permutation(parents.repeat(16, axis=0)[:n_rows] | (random.random((n_rows, 1024)) < 0.001))


@on_each_product
@pytest.mark.parametrize(("n_x", "n_y", "width"), [(3, 1, 7), (33, 1100, 300), (141, None, 167)])
def test_ragged_shapes(gpu, always, launched, n_x, n_y, width):
    X, Y = random_bits(1, n_x, width), n_y and random_bits(2, n_y, width)
    check_threshold(job_of(gpu, X, Y, "tanimoto")[0], bit_matrix(X, X if Y is None else Y, "tanimoto"), 0.75)
    assert launched[-1] == "search_groups"


@pytest.mark.parametrize("metric", ["modified_tanimoto", Tversky(0.25, 4)], ids=str)
def test_pruning_drops_no_hit(gpu, always, metric):
    X = random_bits(3, 60, 70)
    expected = bit_matrix(X, X, metric)
    for floor in np.quantile(expected, [0, 0.9, 1], method="nearest"):
        check_threshold(job_of(gpu, X, None, metric)[0], expected, float(floor))


def test_pieces_full_batches_and_a_mask(gpu, always, monkeypatch):
    monkeypatch.setattr(search, "BATCH_HITS", 1)
    X, Y = np.ones((130, 9), bool), np.random.default_rng(0).random((300, 9)) < 0.8
    job, expected = job_of(gpu, X, Y, "tanimoto")[0], bit_matrix(X, Y, "tanimoto")
    assert len(check_threshold(job, expected, 0.6)) > 2
    monkeypatch.setattr(sides, "PIECE_BYTES", 16_000)
    job = job_of(gpu, X[:5], Y, "tanimoto", resident=False)[0]
    job = replace(job, allowed=(allowed := np.arange(300) % 3 > 0))
    check_threshold(job, np.where(allowed, expected[:5], 0), 0.6)


def test_a_sample_chooses_between_groups_and_rows(gpu, launched, monkeypatch):
    monkeypatch.setattr(groups, "MAX_PASSING_SHARE", 0.05)
    X = families(1500)
    job, expected = job_of(gpu, X[:40], X, "tanimoto")[0], bit_matrix(X[:40], X, "tanimoto")
    for floor, kernel in (0.8, "search_groups"), (0.02, "search_bits"):
        assert sum(check_threshold(job, expected, floor)) > 40
        assert launched[-1] == kernel
    Bits().top_k(job, 2)
    assert launched[-2] == "search_bits"
