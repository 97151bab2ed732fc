import sys
from pathlib import Path

import numpy as np
import pytest

import gpusim

from .conftest import run, table


def cells(text):
    return [line.split("\t") for line in text.splitlines()]


def test_split_says_what_it_dropped(drugs):
    names, _, scores = drugs
    result = run("split m.smi --threshold 0.15 --sizes 60,20,20 --plot parts.png")
    header, *rows = cells(result.stdout)
    ids, parts = np.array(rows).T
    assert (header, tuple(ids)) == (["id", "part"], names)
    assert set(parts) == {"0", "1", "2", "dropped"}
    kept = parts != "dropped"
    assert scores[(parts[:, None] != parts) & kept[:, None] & kept].max() < 0.15
    assert result.stderr.startswith(f"Dropped {(~kept).sum()} of 60 rows ({(~kept).mean():.2%}). Parts: ")
    assert f"{(parts == '0').sum()} ({(parts[kept] == '0').mean():.1%}), " in result.stderr
    assert Path("parts.png").read_bytes().startswith(b"\x89PNG")


def test_seeds():
    first, again, other = (run(f"split m.smi --threshold 0.4 {seed}").stdout for seed in ("", "--seed 0", "--seed 1"))
    assert first == again != other


def test_a_file_of_smiles_reads_back_with_its_parts():
    Path("a.csv").write_text("smiles,id,pKi\nCCO,a,1.5\nCCCO,b,2\nc1ccccc1,c,3\nCc1ccccc1,d,4\n")
    run("split a.csv --threshold 0.25 --sizes 1,1 --keep pKi -o out.smi")
    found = gpusim.read_smiles("out.smi", keep=["smiles", "part", "pKi"])
    assert found.ids == list("abcd")
    assert found.columns["smiles"].tolist() == ["CCO", "CCCO", "c1ccccc1", "Cc1ccccc1"]
    assert found.columns["part"].tolist() in ([0, 0, 1, 1], [1, 1, 0, 0])
    assert found.columns["pKi"].tolist() == [1.5, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--threshold 0", 1, "cannot be split: every pair"),
        ("--threshold 0.4 --sizes 80", 2, "two or more numbers"),
        ("--threshold 0.4 --sizes 80/20", 2, "two or more numbers"),
        ("--threshold 0.4 --sizes 80,0", 2, "positive"),
        ("--threshold 0.4 --sizes 0.8,0.1", 2, "add up to 0.9"),
    ],
)
def test_errors_leave_no_file(options, status, message):
    assert message in run(f"split m.smi {options} -o out.tsv --plot out.png", status).stderr
    assert [path.name for path in Path().iterdir()] == ["m.smi"]


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    assert "pip install 'gpusim[split]'" in run("split m.smi --threshold 0.4", 1).stderr


def test_cluster_adds_the_medoids(drugs):
    names, _, scores = drugs
    header, *rows = table("cluster m.smi --threshold 0.2 --medoids")
    _, clusters, centroids, medoids = np.array(rows).T
    assert header == ["id", "cluster", "centroid", "medoid"]
    within = np.where(clusters[:, None] == clusters, scores, 0).sum(axis=1).round(9)
    assert medoids.tolist() == [names[(within * (clusters == cluster)).argmax()] for cluster in clusters]
    assert (medoids != centroids).any()


def test_a_distance():
    np.save("line.npy", np.arange(21.0)[:, None] * [3, 4])
    parts = [part for _, part in cells(run("split line.npy --metric euclidean --threshold 5 --plot a.svg").stdout)[1:]]
    assert parts in (["0"] * 16 + ["dropped"] + ["1"] * 4, ["1"] * 4 + ["dropped"] + ["0"] * 16)
    assert "least euclidean distance" in Path("a.svg").read_text()
