"""Many clusterings against each other."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from gpusim import compare_clusterings, pairwise_agreement
from gpusim.clusterings import SCORES, loops
from gpusim.clusterings.inputs import items as inputs

from .reference import as_groups, host, related_labels

SWEEP = [labels for clusters in (4, 400) for labels in related_labels(clusters, 600, clusters)]


@pytest.mark.parametrize("score", SCORES)
def test_each_entry_is_the_score_of_its_pair(xp, score):
    sweep = [xp.asarray(SWEEP[0]), SWEEP[1].astype(str), as_groups(SWEEP[2])[1:], SWEEP[3].tolist()]
    found = host(pairwise_agreement(sweep, score=score, noise=0), xp)
    sweep[2] = np.where(SWEEP[2] == SWEEP[2].min(), 0, SWEEP[2] + 1)
    assert found.tolist() == [[getattr(compare_clusterings(a, b, noise=0), score) for b in sweep] for a in sweep]


@pytest.mark.parametrize(
    "convert", [np.array, iter, lambda sweep: dict(enumerate(sweep)), lambda sweep: pd.DataFrame(sweep).T]
)
def test_containers_and_threads(monkeypatch, convert):
    monkeypatch.setattr(loops, "ITEMS_PER_THREAD", 100)
    expected = [[adjusted_rand_score(a, b) for b in SWEEP] for a in SWEEP]
    np.testing.assert_allclose(pairwise_agreement(convert(SWEEP), score="adjusted_rand"), expected, rtol=1e-12)


def test_each_clustering_is_encoded_once(monkeypatch):
    names, encode = [], inputs.encode
    monkeypatch.setattr(inputs, "encode", lambda values, name: names.append(name) or encode(values, name))
    pairwise_agreement(SWEEP)
    assert names == [f"clusterings[{position}]" for position in range(4)]


def test_progress_counts_the_pairs():
    done = []
    pairwise_agreement(SWEEP, progress=done.append)
    assert done == pytest.approx([*np.arange(1, 11) / 10, 1])


def test_none_and_one(xp):
    assert pairwise_agreement([]).shape == (0, 0)
    assert host(pairwise_agreement(xp.asarray([[0, 0, 1]])), xp).tolist() == [[1]]


@pytest.mark.parametrize(
    ("clusterings", "options", "error", "message"),
    [
        (SWEEP, {"score": "matching"}, ValueError, "score must be one of fowlkes_mallows, "),
        ([[0, 1], [0, 1], [0]], {}, ValueError, r"clusterings\[2\] has length 1"),
        ([0, 1], {}, TypeError, r"clusterings\[0\] must be a vector of labels"),
        (np.zeros((2, 2, 2)), {}, ValueError, "clusterings has shape"),
        (None, {}, TypeError, "clusterings must be a list"),
        (np.zeros((10**7, 2), bool), {}, MemoryError, "10,000,000 clusterings .* one in each row"),
    ],
)
def test_bad_input_is_refused(clusterings, options, error, message):
    with pytest.raises(error, match=message):
        pairwise_agreement(clusterings, **options)
