"""Input that could be scored as it stands, but would give an answer that nobody meant."""

import errno
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import silhouette_samples
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.svm import SVR

import gpusim
import gpusim.plot
from gpusim.runtime import limits

RANDOM = np.random.default_rng(0)
MASKS = RANDOM.random((3, 40)) < 0.4
POINTS = RANDOM.random((12, 5))
LABELS = np.arange(12) % 3

ON_MASKS = {
    "dice": lambda a, b: gpusim.dice(a[0], b[0]),
    "tanimoto": lambda a, b: gpusim.tanimoto(a[0], b[0]),
    "paired": lambda a, b: gpusim.paired_similarity(a, b, metric="dice"),
    "whole": lambda a, b: gpusim.paired_similarity(a, b, axis=None),
    "matrix": gpusim.pairwise_similarity,
    "search": lambda a, b: gpusim.top_k(a, b, k=1),
}


@pytest.mark.parametrize("call", ON_MASKS.values(), ids=ON_MASKS)
def test_a_mask_of_255_against_one_of_1_is_refused(xp, call):
    for white, dtype, other in (255, "u1", "?"), (255, "f8", "u1"), (65535, "u2", "f4"):
        image, mask = xp.asarray((MASKS * white).astype(dtype)), xp.asarray(MASKS.astype(other))
        with pytest.raises(ValueError, match=rf"0 and {white}.* pass (a|X|queries) > 0"):
            call(image, mask)
        with pytest.raises(ValueError, match=r"pass (b|Y|library) > 0"):
            call(mask, image)


@pytest.mark.parametrize("as_bits", [gpusim.Fingerprints.from_dense, gpusim.Vectors, csr_array, np.ndarray.tolist])
@pytest.mark.parametrize("as_image", [np.asarray, csr_array, np.ndarray.tolist])
def test_a_mask_of_255_in_any_form_and_when_it_is_meant(as_bits, as_image):
    image, mask = as_image(MASKS * 255), as_bits(MASKS)
    for call in gpusim.paired_similarity, lambda *sides, **options: gpusim.pairwise_similarity(*sides, **options)[0, 0]:
        with pytest.raises(ValueError, match="X > 0"):
            call(image, mask, metric="dice")
        assert call(gpusim.Vectors(image), mask, metric="dice") == pytest.approx(2 * 255 / (255**2 + 1))
        assert call(image, mask, metric="cosine") == pytest.approx(1)
        assert call(image, image, metric="dice") == pytest.approx(1)


def test_only_masks_are_refused():
    assert gpusim.dice([255, 254, 0], [1, 1, 0]) == 2 * 509 / (255**2 + 254**2 + 2)
    assert gpusim.dice([255, 255], [1, 1]) == 2 * 255 / (255**2 + 1)
    assert gpusim.dice([255, 0], [0.5, 0]) == 255 / (255**2 + 0.25)
    with pytest.raises(ValueError, match="a > 0"):
        gpusim.dice([255, 255], [True, True])


def test_the_error_for_two_volumes_names_a_call_that_sees_swapped_labels():
    truth = np.array([1, 2]).repeat(4).reshape(2, 2, 2)
    with pytest.raises(ValueError, match=r"class labels, use compare_clusterings\(a, b\).by_label\(\)"):
        gpusim.dice(truth, 3 - truth)
    assert gpusim.compare_clusterings(truth, 3 - truth).by_label() == {1: 0, 2: 0}


ON_ROWS = {
    "butina": lambda X: gpusim.butina(X, threshold=0.5),
    "maxmin": lambda X: gpusim.maxmin(X, k=2, first=0),
    "leader": lambda X: gpusim.leader(X, threshold=0.5),
    "silhouette": lambda X: gpusim.silhouette(X, LABELS),
    "heatmap": gpusim.plot.similarity_heatmap,
}
READY = [
    cosine_similarity(POINTS.astype("f4") - 0.5),
    cosine_similarity(POINTS * np.arange(12)[:, None]),  # the first row is empty
    squareform(pdist(POINTS, "cosine")),
    squareform(pdist(POINTS * 100)),
]


@pytest.mark.parametrize("call", ON_ROWS.values(), ids=ON_ROWS)
def test_a_ready_matrix_is_not_taken_for_rows(xp, call):
    others = pd.DataFrame(READY[0]), READY[2].tolist(), csr_array(READY[1] * (READY[1] > 0.8))
    for matrix in (*map(xp.asarray, READY), *others):
        with pytest.raises(ValueError, match=r"looks like a matrix of similarities.*Vectors\(X\)"):
            call(matrix)


def test_square_rows_that_are_meant_as_rows():
    lopsided, whole = READY[2] + np.eye(12, k=11), READY[3].round()
    for rows in gpusim.Vectors(READY[2]), lopsided, whole, READY[2] + 2 * np.eye(12):
        expected = silhouette_samples(np.asarray(rows), LABELS, metric="cosine")
        np.testing.assert_allclose(gpusim.silhouette(rows, LABELS, metric="cosine"), expected, atol=1e-9)


@pytest.mark.parametrize("form", ["dense", "sparse", "wide bits"])
def test_an_operator_keeps_the_rows_that_it_was_given(xp, form):
    X, Y = POINTS.copy(), POINTS[:4] + 1
    if form == "wide bits":
        X, Y = (np.pad(side % 1 > 0.4, [(0, 0), (0, 1 << 14)]).astype(float) for side in (X, Y))
    expected = cosine_similarity(X).sum(axis=1), cosine_similarity(X, Y).sum(axis=1)
    home = xp if form == "dense" else np
    X, Y = map(xp.asarray if form == "dense" else csr_array, (X, Y))
    operators = [gpusim.similarity_operator(X, other, metric="cosine") for other in (None, Y)]
    for side in X, Y:
        (side if form == "dense" else side.data)[:3] = 7
    for operator, sums in zip(operators, expected, strict=True):
        np.testing.assert_allclose((operator @ home.ones(operator.shape[1])).tolist(), sums)


def test_an_operator_says_how_to_do_without_its_copy(monkeypatch):
    rows = gpusim.Vectors(POINTS)
    monkeypatch.setattr(limits, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(limits, "available_memory", lambda: 400)
    with pytest.raises(MemoryError, match=r"copy of X .*gpusim index"):
        gpusim.similarity_operator(POINTS)
    assert gpusim.similarity_operator(rows).shape == (12, 12)


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="room is reserved only on Linux")
ON_A_SMALL_DISK = """
import mmap, os, shutil, sys, tempfile
import numpy as np, gpusim

os.chdir(sys.argv[1])
X = np.ones((1000, 4), bool)
def raw(shape):
    file = tempfile.TemporaryFile(dir=".")
    file.truncate(8 * shape[0] * shape[1])
    return np.frombuffer(mmap.mmap(file.fileno(), 0)).reshape(shape)
for make in (
    lambda shape: np.lib.format.open_memmap("out.npy", "w+", float, shape),
    lambda shape: np.asarray(np.memmap("out.raw", float, "w+", 40, shape, "F")),
    lambda shape: np.memmap(tempfile.TemporaryFile(dir="."), float, "w+", 0, shape),
    raw,
):
    out, steps = make((1000, 1000)), []
    part = out.T if out.flags.f_contiguous else out
    assert (gpusim.pairwise_similarity(X[:10], X, out=part[500:510]) == 1).all()  # there is room for these
    try:
        gpusim.pairwise_similarity(X, out=out, progress=steps.append)
    except OSError as error:
        print(error.errno, steps, "8.0 MB" in str(error))
    del out, part
"""


@on_linux
def test_a_memmap_on_a_full_disk_is_an_error_before_any_work(tmp_path):
    private = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"', tmp_path]
    if subprocess.run(["env", *private, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a small disk")
    done = subprocess.run([*private, sys.executable, "-c", ON_A_SMALL_DISK, tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"{errno.ENOSPC} [] True"] * 4, done


@on_linux
def test_reserving_room_keeps_the_rest_of_the_file(tmp_path, monkeypatch):
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", float, (12, 30))
    out[:] = 5
    gpusim.pairwise_similarity(POINTS, metric="cosine", out=out[::-1, 3:15])
    expected = np.pad(cosine_similarity(POINTS)[::-1], [(0, 0), (3, 15)], constant_values=5)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected)

    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "posix_fallocate", over_quota)
    with pytest.raises(OSError, match=r"no room.*out\.npy"):
        gpusim.pairwise_distance(POINTS, out=out[:, :12])
    np.testing.assert_allclose(out, expected)


def test_scikit_learn_takes_every_sparse_matrix_that_gpusim_gives():
    dense = RANDOM.integers(0, 4, (12, 9))
    counts = gpusim.CountFingerprints.from_dense(dense)
    assert (counts.to_scipy().toarray() == dense).all()
    table = gpusim.compare_clusterings(np.arange(24) // 2, np.arange(24) % 5).table
    for result in counts, table, gpusim.top_k(counts, k=2), gpusim.threshold_search(counts, threshold=0.4):
        matrix = result.to_scipy()
        for model in RandomForestRegressor(2, random_state=0), SVR():
            expected = model.fit(matrix.toarray(), LABELS).predict(matrix.toarray())
            np.testing.assert_allclose(model.fit(matrix, LABELS).predict(matrix), expected, atol=1e-2)


def test_indices_too_large_for_32_bits_are_kept():
    wide = csr_array(([3], [2**31], [0, 1]), shape=(1, 2**32))
    assert gpusim.CountFingerprints.from_dense(wide).to_scipy().indices.tolist() == [2**31]


FRAME = pd.DataFrame([[1.0, 0, 2], [0, 3, 1], [2, 2, 0], [5, 1, 1]], index=list("abcd"), columns=list("xyz"))
FLAGS = pd.Series([True, True, False, False], FRAME.index)


@pytest.mark.parametrize(
    ("call", "values"),
    [
        (lambda other: gpusim.paired_similarity(FRAME, other), FRAME),
        (lambda other: gpusim.paired_similarity(FRAME["x"], other), FRAME["y"]),
        (lambda other: gpusim.cosine(FRAME["x"], other), FRAME["y"]),
        (lambda other: gpusim.continuous_dice(FLAGS, other), FRAME["y"]),
        (lambda other: gpusim.silhouette(FRAME, other), FLAGS),
        (lambda other: gpusim.medoids(FRAME, other), FLAGS),
        (lambda other: gpusim.top_k(FRAME, k=1, where=other).indices, FLAGS),
        (lambda other: gpusim.threshold_search([1, 1, 1], FRAME, threshold=0, where=other).indices, FLAGS),
    ],
)
def test_pandas_objects_with_other_indexes_are_not_paired(call, values):
    np.testing.assert_array_equal(call(values), call(values.to_numpy()))
    np.testing.assert_array_equal(call(values.reset_index(drop=True)), call(values))
    for other in values[::-1], values.set_axis(list("abce")):
        with pytest.raises(ValueError, match=r"different (pandas indexes|orders)"):
            call(other)


@pytest.mark.parametrize(
    "call",
    [
        gpusim.silhouette,
        gpusim.medoids,
        lambda rows, where: gpusim.top_k([1, 1, 1], rows, k=1, where=where).indices,
        lambda rows, where: gpusim.threshold_search([1, 1, 1], [rows[:1], rows[1:]], threshold=0, where=where).indices,
    ],
)
def test_an_index_of_the_ids_in_another_order_is_refused(call):
    rows = gpusim.Vectors(FRAME, ids=FRAME.index)
    np.testing.assert_array_equal(call(rows, FLAGS), call(rows, FLAGS.to_numpy()))
    with pytest.raises(ValueError, match="has the rows' ids in another order"):
        call(rows, FLAGS[::-1])


@pytest.mark.parametrize("function", [gpusim.pairwise_similarity, gpusim.paired_similarity, partial(gpusim.top_k, k=1)])
def test_features_in_another_order_are_refused(function):
    shuffled = FRAME[list("zxy")]
    for other in shuffled, shuffled.iloc[0], pl.from_pandas(shuffled), pa.table(dict(shuffled)):
        with pytest.raises(ValueError, match="name the same features in different orders"):
            function(FRAME, other)
    for other in FRAME.iloc[0], FRAME.set_axis(list("uvw"), axis=1):
        np.testing.assert_array_equal(function(FRAME, other), function(FRAME.to_numpy(), other.to_numpy()))


def test_a_search_result_is_not_taken_for_rows():
    with pytest.raises(TypeError, match="X is the result of a search"):
        gpusim.butina(gpusim.top_k(FRAME, k=2), threshold=0.5)
    with pytest.raises(TypeError, match="X is the result of a search"):
        gpusim.medoids(gpusim.threshold_search(FRAME, threshold=0.5), [0, 0, 1, 1])
