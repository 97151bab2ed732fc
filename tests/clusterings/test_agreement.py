"""Many clusterings against each other."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score, homogeneity_score

from gpusim import compare_clusterings, pairwise_agreement
from gpusim.clusterings import SCORES, accelerated, agreement, forms

from .reference import as_groups, host, related_labels

SWEEP = [labels for clusters in (4, 400) for labels in related_labels(clusters, 600, clusters)]


@pytest.fixture(params=["stacked", "pair by pair"])
def route(request, monkeypatch):
    if request.param == "pair by pair":
        monkeypatch.setattr(agreement, "MAX_ITEMS", 0)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("options", [{}, {"noise": 0}, {"ignore": 1}, {"noise": 0, "ignore": 1}])
def test_each_entry_is_the_score_of_its_pair(route, kernels, monkeypatch, score, options):
    monkeypatch.setattr(agreement, "CACHED_TILE", 16 * 600)
    sweep = [*SWEEP, SWEEP[0] * 0, SWEEP[0] * 0 + 1, np.arange(600), SWEEP[0] - 7, SWEEP[2] * 10**12]
    expected = [[getattr(compare_clusterings(a, b, **options), score) for b in sweep] for a in sweep]
    assert pairwise_agreement(sweep, score=score, **options).tolist() == expected


@pytest.mark.parametrize("score", ["adjusted_rand", "homogeneity"])
@pytest.mark.parametrize("which", [[0, 1], [0, 1, 2, 3]])
def test_mixed_forms_with_noise_and_ignored_items(xp, route, score, which):
    sweep = [xp.asarray(SWEEP[0]), as_groups(SWEEP[1])[1:], np.char.add("c", SWEEP[2].astype(str)), SWEEP[3].tolist()]
    found = host(pairwise_agreement([sweep[at] for at in which], score=score, noise=0, ignore=1), xp)
    plain = [SWEEP[0], np.where(SWEEP[1], SWEEP[1] + 1, 0), SWEEP[2] + 2, SWEEP[3]]
    peer = {"adjusted_rand": adjusted_rand_score, "homogeneity": homogeneity_score}[score]
    for i, j in product(which, which):
        kept = (plain[i] != 1) & (plain[j] != 1)
        apart = (np.where(plain[at], plain[at], -1 - np.arange(600))[kept] for at in (i, j))
        assert found[i, j] == pytest.approx(peer(*apart), abs=1e-12)


@pytest.mark.parametrize("score", ["adjusted_rand", "adjusted_fowlkes_mallows", "normalized_mutual_info"])
def test_counts_whose_products_pass_64_bits(score):
    a, b = related_labels(0, 120_000, 2)
    assert pairwise_agreement([a, b], score=score)[0, 1] == getattr(compare_clusterings(a, b), score)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_frame_has_a_clustering_in_each_column(frame):
    found = pairwise_agreement(frame({"x": [0, 0, 1, 1], "y": list("abab")}), score="adjusted_rand")
    assert found.tolist() == [[1, -0.5], [-0.5, 1]]


@pytest.mark.parametrize(
    "convert",
    [np.array, iter, lambda sweep: dict(enumerate(sweep)), lambda sweep: np.reshape(sweep, (4, 20, 30))],
)
def test_containers_and_threads(monkeypatch, route, convert):
    monkeypatch.setattr(agreement, "CACHED_TILE", 100)
    monkeypatch.setattr(accelerated, "ITEMS_PER_THREAD", 100)
    expected = [[adjusted_rand_score(a, b) for b in SWEEP] for a in SWEEP]
    np.testing.assert_allclose(pairwise_agreement(convert(SWEEP), score="adjusted_rand"), expected, rtol=1e-12)


def test_each_clustering_is_encoded_once(monkeypatch):
    names, encode = [], forms.encode
    monkeypatch.setattr(forms, "encode", lambda values, name: names.append(name) or encode(values, name))
    pairwise_agreement(SWEEP)
    assert names == [f"clusterings[{position}]" for position in range(4)]


@pytest.mark.parametrize("ignore", [None, 0])
def test_progress_rises_to_one(route, monkeypatch, ignore):
    monkeypatch.setattr(agreement, "CACHED_TILE", 100)
    done = []
    pairwise_agreement(SWEEP, ignore=ignore, progress=done.append)
    assert done == sorted(done)
    assert done[0] < 0.5
    assert done[-2:] == pytest.approx([1, 1])


def test_none_and_one(xp):
    assert pairwise_agreement([]).shape == (0, 0)
    assert host(pairwise_agreement(xp.asarray([[0, 0, 1]])), xp).tolist() == [[1]]


@pytest.mark.parametrize(
    ("clusterings", "options", "error", "message"),
    [
        (SWEEP, {"score": "matching"}, ValueError, "score must be one of fowlkes_mallows, "),
        ([[0, 1], [0, 1], [0]], {}, ValueError, r"clusterings\[2\] has length 1"),
        ([0, 1], {}, TypeError, r"clusterings\[0\] must be a vector of labels"),
        (np.zeros(2), {}, ValueError, "clusterings has shape"),
        (None, {}, TypeError, "clusterings must be a list"),
        (np.zeros((10**7, 2), bool), {}, MemoryError, "10,000,000 clusterings .* one in each row"),
    ],
)
def test_bad_input_is_refused(clusterings, options, error, message):
    with pytest.raises(error, match=message):
        pairwise_agreement(clusterings, **options)
