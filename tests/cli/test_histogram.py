from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import silhouette_samples

from gpusim import plot

from .conftest import run, table


@pytest.mark.parametrize(("bins", "edges"), [("10", np.arange(11) / 10), ("0.2,0.5,1", [0.2, 0.5, 1])])
def test_histogram_is_numpys(drugs, bins, edges):
    for files, scores in {"m.smi": drugs[2][np.triu_indices(60, 1)], "m.smi m.smi": drugs[2].ravel()}.items():
        header, *rows = table(f"histogram {files} --bins {bins}")
        expected = [edges[:-1], edges[1:], np.histogram(scores, edges)[0], [(scores >= e).sum() for e in edges[:-1]]]
        assert header == ["from", "to", "pairs", "at_least"]
        assert np.array_equal(np.array(rows, float).T, expected)


def test_histogram_on_each_array_module(xp, drugs):
    rows = table(f"histogram m.smi --bins 2 --device {'cpu' if xp is np else 'cuda'}")
    assert int(rows[2][2]) == (drugs[2][np.triu_indices(60, 1)] >= 0.5).sum()


@pytest.mark.parametrize(("bins", "status"), [("many", 2), ("0.5", 2), ("0", 1), ("1,0", 1)])
def test_bad_bins(bins, status):
    assert "bins" in run(f"histogram m.smi --bins {bins}", status).stderr


def test_the_picture(xp):
    ax = plot.similarity_histogram(xp.array([900, 0, 1]), xp.array([0, 0.2, 0.5, 1]), ax=Figure().add_subplot())
    values, edges, _ = ax.patches[0].get_data()
    assert (values.tolist(), edges.tolist(), ax.get_yscale()) == ([900, 0, 1], [0, 0.2, 0.5, 1], "log")
    assert ax.get_ylim()[0] < 1
    with pytest.raises(ValueError, match="one longer"):
        plot.similarity_histogram([1, 2], [0, 1], ax=ax)


def test_the_picture_of_no_pairs():
    Path("one.smi").write_text("CCO\n")
    run("histogram one.smi --plot h.png")
    assert Path("h.png").read_bytes().startswith(b"\x89PNG")


def test_silhouette_is_scikit_learns(drugs):
    result = run("cluster m.smi --threshold 0.3 --silhouette")
    header, *rows = (line.split("\t") for line in result.stdout.splitlines())
    expected = silhouette_samples(1 - drugs[2], [row[1] for row in rows], metric="precomputed")
    assert header == ["id", "cluster", "centroid", "silhouette"]
    np.testing.assert_allclose([float(row[3]) for row in rows], expected, atol=1e-12)
    assert float(result.stderr.split()[2]) == pytest.approx(expected.mean(), abs=1e-12)
    Path("a.tsv").write_text(result.stdout)
    assert table("compare a.tsv a.tsv")[1] == ["fowlkes_mallows", "1.0"]


def test_one_cluster_is_still_written():
    result = run("cluster m.smi --threshold 0 --silhouette")
    assert (result.stdout.count("\tnan\n"), "Mean silhouette: nan" in result.stderr) == (60, True)
