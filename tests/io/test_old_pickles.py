"""The files in pickles/ were written by commit 3b08641, from the inputs below. Never write them again."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import gpusim

FOLDER = Path(__file__).with_name("pickles")
X, IDS = [[1, 1, 0, 0], [1, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]], list("abcd")
A, B = list("xxxyyyz"), [1, 1, 1, 1, 2, 2, 3]


@pytest.fixture(params=["as written", "pickled again"])
def stored(request):
    def load(name):
        value = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
        return value if request.param == "as written" else pickle.loads(pickle.dumps(value))

    return load


def test_containers(stored):
    containers = stored("containers")
    assert list(map(type, containers)) == [gpusim.Fingerprints, gpusim.CountFingerprints, gpusim.Vectors]
    for rows in containers:
        assert (rows.ids, rows.fp_type) == (IDS, "mine")
        assert gpusim.pairwise_similarity(rows[0], rows).tolist() == [[1, 2 / 3, 0, 1 / 2]]


def test_searches_of_the_third_row(stored):
    for found in stored("searches")[:2]:
        assert np.ravel(found.ids).tolist() == found.to_dict()["hit"] == ["c", "d"]
        assert found.to_dict()["similarity"].tolist() == [1, 0.5]
        assert found.to_scipy(distance=True).data.tolist() == [0, 0.5]


def test_a_self_search_with_no_ids_still_clusters(stored):
    _, _, neighbors, _, clusters = stored("searches")
    assert neighbors.ids is None
    for found in gpusim.butina(neighbors, threshold=0.6), clusters:
        assert [group.tolist() for group in found.groups] == [[1, 0, 3], [2]]


def test_scores_above_1_have_no_distance(stored):
    bits_in_common = stored("searches")[3]
    assert bits_in_common.to_scipy().data.tolist() == [2]
    with pytest.raises(ValueError, match="has no distance"):
        bits_in_common.to_scipy(distance=True)


def test_a_transformer_fitted_with_kulczynskis_formula(stored):
    graph = stored("transformer").transform(X[:1])
    assert graph.toarray()[0] == pytest.approx([0, 1 - (2 / 2 + 2 / 3) / 2, 0, 0])


def test_searches_by_each_metric_that_had_also_given_distances(stored):
    for metric, found in stored("metrics"):
        expected = gpusim.threshold_search(X[:1], X, threshold=0.1, metric=metric).to_scipy(distance=True)
        assert np.array_equal(found.to_scipy(distance=True).toarray(), expected.toarray())
        assert np.array_equal(
            gpusim.pairwise_distance(X, metric=found.metric), gpusim.pairwise_distance(X, metric=metric)
        )


def test_clusterings(stored):
    comparison, pair_counts, curve = stored("clusterings")
    assert (type(comparison), type(comparison.table)) == (gpusim.Comparison, gpusim.Table)
    assert np.array_equal(comparison.table, metrics.cluster.contingency_matrix(A, B))
    assert comparison.adjusted_mutual_info == pytest.approx(metrics.adjusted_mutual_info_score(A, B))
    assert list(comparison.matching) == [("x", 1, 3), ("y", 2, 2), ("z", 3, 1)]
    assert comparison.instances(background=None).f1 == 1
    assert pair_counts == comparison.pair_counts == gpusim.PairCounts(both=4, only_a=2, only_b=3, neither=12)
    assert (curve.k.tolist(), curve.index.tolist()) == ([2, 3], [1, 1])


@pytest.mark.parametrize("loader", ["pickle", "joblib"])
def test_a_process_need_not_import_gpusim_first(loader):
    code = f"import sys, {loader}; print({loader}.load(open(sys.argv[1], 'rb'))[0].n_items)"
    command = [sys.executable, "-c", code, FOLDER / "clusterings.pickle"]
    assert subprocess.run(command, check=True, capture_output=True, text=True).stdout == "7\n"
