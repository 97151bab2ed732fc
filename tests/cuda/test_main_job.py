"""Real molecules through the matrix, search, Butina and comparison, and the command that is run on a real card."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rdkit import DataStructs
from rdkit.ML.Cluster import Butina
from sklearn.metrics import fowlkes_mallows_score

import gpusim

from ..oracle import molecules, random_bits, ranking

ROOT = Path(__file__).parents[2]


def test_the_main_job_gives_rdkits_results(gpu):
    vectors = molecules("morgan", 300)
    expected = np.array([DataStructs.BulkTanimotoSimilarity(vector, vectors) for vector in vectors])
    library = gpusim.Fingerprints.from_rdkit(vectors).to("cuda")
    np.testing.assert_array_equal(gpusim.pairwise_similarity(library).get(), expected)
    np.testing.assert_array_equal(gpusim.top_k(library, k=10)[0].get(), ranking(expected, True)[:, :10])
    found = gpusim.threshold_search(library, library, threshold=0.5).to_scipy().toarray()
    np.testing.assert_array_equal(found, expected * (expected >= 0.5))
    ours, theirs = [], []
    for threshold in 0.25, 0.5:
        ours.append(gpusim.butina(library, threshold=threshold))
        theirs.append(np.empty(len(vectors), int))
        for label, cluster in enumerate(Butina.ClusterData(1 - expected, len(vectors), 1 - threshold, True)):
            theirs[-1][list(cluster)] = label
        np.testing.assert_array_equal(ours[-1].labels.get(), theirs[-1])
    assert gpusim.compare_clusterings(*ours).fowlkes_mallows == pytest.approx(fowlkes_mallows_score(*theirs))


def test_a_rehearsal_leaves_a_record_that_claims_no_gpu(emulation, tmp_path):
    rows = gpusim.Fingerprints.from_dense(random_bits(0, 50, 166))
    gpusim.write_fps(tmp_path / "few.fps", rows)
    command = [sys.executable, "-m", "benchmarks.gpu", tmp_path / "few.fps", "--results", tmp_path]
    subprocess.run([*command, "--only", "searches", "matrix_against_nvmolkit", "memcheck"], cwd=ROOT, check=True)
    (file,) = tmp_path.glob("*not-a-gpu.json")
    record = json.loads(file.read_text())
    assert (record["ran_on_a_gpu"], record["finished"]) == (False, True)
    assert [sorted(row) for row in record["rows"]] == [["job", "peer"]] * 2
    assert record["steps"] == {
        "searches": {"outcome": "passed", "output": []},
        "matrix_against_nvmolkit": {"outcome": "skipped", "output": ["needs nvmolkit"]},
        "memcheck": {"outcome": "skipped", "output": ["needs a real card"]},
    }
