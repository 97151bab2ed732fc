"""The commands with a distance, and with a score that has no bounds."""

import numpy as np
import pytest

from .conftest import run, table


@pytest.fixture(autouse=True)
def _points(folder):
    np.save("p.npy", np.array([[0.0, 0], [3, 4], [30, 40]]))


def test_a_search_writes_distances_nearest_first():
    header, *hits = table("search p.npy --threshold 45 --metric euclidean")
    assert header == ["query", "hit", "distance"]
    assert [(hit[0], hit[1], float(hit[2])) for hit in hits] == [
        ("0", "1", 5),
        ("1", "0", 5),
        ("1", "2", 45),
        ("2", "1", 45),
    ]
    np.save("q.npy", np.array([[30.0, 39]]))
    assert [hit[1] for hit in table("search p.npy --queries q.npy --ranked --metric euclidean")[1:]] == ["2", "1", "0"]
    assert float(table("search p.npy --queries q.npy --threshold 2000 --metric dot")[1][2]) == 2460


def test_a_matrix_clusters_and_picks():
    assert list(map(float, table("matrix p.npy --metric euclidean")[1][1:])) == [0, 5, 50]
    assert [row[1] for row in table("cluster p.npy --threshold 6 --metric euclidean")[1:]] == ["0", "0", "1"]
    assert [row[0] for row in table("pick p.npy -k 2 --metric euclidean")[1:]] == ["0", "2"]


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("histogram p.npy --metric euclidean", 2, "a histogram counts similarities"),
        ("matrix p.npy --plot p.png --metric euclidean", 2, "a plot shows similarities"),
        ("search p.npy --threshold -1 --metric euclidean", 2, "not a possible value of euclidean"),
        ("matrix p.npy --distance --metric dot", 1, "has no distance"),
    ],
)
def test_what_has_no_meaning_is_refused(command, status, cause):
    assert cause in run(command, status).stderr


@pytest.mark.parametrize("options", ["-k 1", "--queries big.npy --ranked"])
def test_a_score_too_large_for_float32_is_refused(options):
    np.save("big.npy", np.float32([[1e30, 0], [2e30, 1]]))
    assert "too large for float32" in run(f"search big.npy --metric dot {options}", 1).stderr
