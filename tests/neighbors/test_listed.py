"""A list of containers is one library, searched in place."""

import pickle

import numpy as np
import pytest

import gpusim
from gpusim import CountFingerprints, Fingerprints, Vectors
from gpusim.neighbors import listed
from tests.neighbors.test_where import check_hits, masks, rows_and_scores, searching

same = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def _short_parts_stay_apart(monkeypatch):
    monkeypatch.setattr(listed, "FEW_ROWS", 3)


@pytest.mark.parametrize("kind", ["bits", "counts", "reals", "sparse"])
def test_hits_are_those_of_the_whole(engine, kind):
    X, Y, expected = rows_and_scores(kind, 200, 5)
    parts = [Y[:0], Y[:90], Y[90], Y[91:93], Y[93:93], Y[93:]]
    if engine is not np and kind != "sparse":
        parts[1] = parts[1].to("cuda")
    for mask in masks(len(Y))[::2]:
        check_hits(searching(X, parts), expected, mask, ks=(7, 300))
    same(gpusim.backend.to_host(gpusim.top_k(X, parts, k=9).indices), np.argsort(-expected, kind="stable")[:, :9])


def test_parts_are_not_copied_and_keep_what_they_prepared(monkeypatch):
    from gpusim.accelerators.cpu import layout

    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    X, Y, _ = rows_and_scores("bits", 200, 5)
    parts, fractions = [Y[:90], Y[90:]], []
    first = gpusim.top_k(X, parts, k=3)
    monkeypatch.delattr(layout, "planes_of")
    monkeypatch.delattr(Fingerprints.__base__, "concatenate")
    same(gpusim.top_k(X, parts, k=3, progress=fractions.append).indices, first.indices)
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)


def test_ids_and_columns_count_through_saved_and_other_parts(tmp_path):
    columns = {"price": [1, 2, 3], "name": ["p", "q", "r"]}
    Fingerprints.from_dense(np.tri(6)[:3], ids="abc").with_columns(columns).save(tmp_path / "old.gpusim")
    old = gpusim.load(tmp_path / "old.gpusim")
    new = Fingerprints.from_dense(np.tri(6)[3:], ids="def").with_columns(
        {"name": ["s", "t", "u"], "price": [4.5, 5, 6]}
    )
    for hits in (
        gpusim.top_k([[1, 1, 1, 1, 0, 0]], [old, new], k=3),
        gpusim.threshold_search(new[0].without_ids(), (old, new), threshold=0.7),
    ):
        for result in hits, pickle.loads(pickle.dumps(hits)):
            table = result.to_dict()
            assert (table["hit"], table["name"], list(table["price"])) == (
                ["d", "e", "c"],
                ["s", "t", "r"],
                [4.5, 5, 3],
            )
    assert gpusim.top_k(new, [old.without_ids(), Fingerprints(new.words, 6)], k=1).ids is None


def test_molecules_are_fingerprinted_as_the_parts_were():
    parts = [
        gpusim.fingerprint_molecules(smiles, fingerprint="maccs")
        for smiles in (["CCO", "CCN", "CC"], ["CO", "c1ccccc1O", "N"])
    ]
    indices, scores = gpusim.top_k(["Oc1ccccc1"], parts, k=1)
    assert (indices.item(), scores.item()) == (4, 1)


def test_scores_are_float32_only_if_every_part_is():
    narrow = Vectors(np.eye(3, dtype=np.float32) / 2)
    assert gpusim.top_k(narrow, [narrow, narrow], k=1).scores.dtype == np.float32
    assert gpusim.top_k(narrow, [narrow, Vectors(np.eye(3) / 2)], k=1).scores.dtype == np.float64


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (Fingerprints.from_dense(np.eye(3)).with_columns({"price": [1, 2, 3]}), ValueError, "columns differ.*'price'"),
        (Fingerprints.from_dense(np.eye(4)), ValueError, "widths must be equal"),
        (Fingerprints.from_dense(np.eye(3), fp_type="other"), ValueError, "other"),
        (CountFingerprints.from_dense(np.eye(3)), TypeError, r"library\[1\] is a CountFingerprints"),
        (np.eye(3), TypeError, r"library\[1\] is a ndarray"),
    ],
)
def test_parts_that_differ(other, error, message):
    with pytest.raises(error, match=message):
        gpusim.top_k([[1, 0, 0]], [Fingerprints.from_dense(np.eye(3), fp_type="one"), other], k=1)
