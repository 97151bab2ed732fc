"""The Dask layer, on a real cluster of worker processes."""

import os
import pickle
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of
from scipy import sparse

import gpusim
from gpusim import Fingerprints, Tversky, distributed
from tests.cli.conftest import run
from tests.clusterings.segmentations import check_against_scipy, segmentations
from tests.neighbors.test_where import check_hits, masks, searching
from tests.oracle import bit_matrix, random_bits, ranking

same = np.testing.assert_array_equal

X = random_bits(0, 150, 100)
IDS = [f"m{index}" for index in range(len(X))]
SPLITS = [(150,), (0, 1, 70, 0, 79, 0), (8,) * 18 + (6,)]


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def files(tmp_path):
    library, cuts = Fingerprints.from_dense(X, ids=IDS, fp_type="test"), np.cumsum([0, *SPLITS[1]])
    paths = [tmp_path / f"part{index}.fps{'.gz' * (index % 2)}" for index in range(len(SPLITS[1]))]
    for index, path in enumerate(paths):
        gpusim.write_fps(path, library[cuts[index] : cuts[index + 1]])
    return paths


def check_equal(ours, local):
    assert type(ours) is type(local)
    for name in ("indptr", "indices", "scores"):
        if hasattr(local, name):
            same(getattr(ours, name), getattr(local, name), strict=True)
    assert ours.ids == local.ids
    assert getattr(ours, "shape", None) == getattr(local, "shape", None)


def check_searches(rows, library, metric="tanimoto", itself=True):
    cutoff = {"threshold": 0.5}
    for name, options in (("top_k", {"k": 4}), ("threshold_search", cutoff), ("threshold_search", cutoff | {"k": 2})):
        ours, local = getattr(distributed, name), getattr(gpusim, name)
        check_equal(ours(rows[:9], library, metric=metric, **options), local(rows[:9], rows, metric=metric, **options))
        if itself:
            check_equal(ours(library, metric=metric, **options), local(rows, metric=metric, **options))


@pytest.mark.parametrize("split", SPLITS)
def test_bits_however_they_are_split(client, split):
    library = da.from_array(X, chunks=(split, 60))
    check_searches(X, library, itself=len(split) < 10)
    same(distributed.top_k(X[:9], library, k=999).indices, ranking(bit_matrix(X[:9], X, "tanimoto")))


def test_a_mask_counts_through_the_partitions(client, files):
    expected, array = bit_matrix(X, X, "tanimoto"), da.from_array(X, chunks=(SPLITS[1], 60))
    for library, mask in zip((array, files, distributed.Library(files).persist()), masks(len(X)), strict=False):
        check_hits(searching(X[:5], library, module=distributed), expected[:5], mask, ks=[7])
    halves = da.from_array(X, chunks=(75, 100))
    check_hits(searching(halves, module=distributed), expected, mask, is_self=True, ks=[7])
    with pytest.raises(ValueError, match="where has 149 entries, but the library has 150 rows"):
        distributed.top_k(X[:5], files, k=1, where=mask[1:])


def test_a_users_formula(client):
    metric = gpusim.Metric(lambda xy, xx, yy, n: 3 * xy - yy)  # asymmetric, and beyond [-1, 1]
    library, scores = da.from_array(X, chunks=(60, 100)), 3 * (X[:9] @ X.T.astype(int)) - X.sum(axis=1)
    check_searches(X, library, metric)
    same(distributed.top_k(X[:9], library, k=7, metric=metric).indices, ranking(scores)[:, :7])


def test_queries_keep_their_type(client):
    queries, library = (Fingerprints.from_dense(X, fp_type=name) for name in ("one", "another"))
    with pytest.raises(ValueError, match=r"one.*another"):
        distributed.threshold_search(queries, [dask.delayed(library)], threshold=0.5, k=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_vectors_bit_for_bit(client, dtype):
    random = np.random.default_rng(1)
    rows = random.normal(size=(40, 70)).astype(dtype)[random.integers(40, size=150)] + 1
    rows[0] = X[3, :70]  # a partition that is all bits
    check_searches(rows, distributed.Library(da.from_array(rows, chunks=(SPLITS[1], 70))).persist(), "cosine")


def test_files_with_ids(client, files):
    whole = Fingerprints.from_dense(X, ids=IDS)
    check_searches(whole, files)
    check_searches(whole, distributed.Library(files).persist(), Tversky(0.9, 0.1))
    found = distributed.top_k(X[:2], files, k=3)
    assert pickle.loads(pickle.dumps(found)).ids == [[IDS[index] for index in row] for row in found.indices]


def test_packed_arrays_and_butina(client):
    words = da.from_array(np.packbits(X, axis=1), chunks=50)
    neighbors = distributed.threshold_search(distributed.Library.from_packed(words, 100, "big"), threshold=0.4)
    same(gpusim.butina(neighbors, threshold=0.6).labels, gpusim.butina(X, threshold=0.6).labels)


def test_a_persisted_library_is_read_once(client, files):
    library = distributed.Library(files).persist()
    first = distributed.top_k(X[:5], library, k=3)
    keys = [future.key for future in futures_of([part.rows for part in library.partitions])]
    dealt = client.run_on_scheduler(
        lambda dask_scheduler: [dask_scheduler.tasks[key].worker_restrictions for key in keys]
    )
    assert list(Counter(worker for (worker,) in dealt).values()) == [3, 3]
    for path in files:
        path.unlink()
    check_equal(distributed.top_k(X[:5], library, k=3), first)


@pytest.mark.parametrize("kind", ["bits", "counts", "reals", "sparse"])
def test_saved_libraries(client, tmp_path, monkeypatch, kind):
    monkeypatch.setattr("gpusim.io.saved.writing.SEGMENT_ROWS", 512)
    values, ids = random_bits(5, 1200, 40) * (1 if kind == "bits" else np.arange(40)), map(str, range(1200))
    make = {"bits": Fingerprints.from_dense, "counts": gpusim.CountFingerprints.from_dense}.get(kind, gpusim.Vectors)
    rows = make(sparse.csr_array(values) if kind == "sparse" else values, ids=ids)
    paths = [tmp_path / f"{name}.gpusim" for name in ("large", "empty", "small")]
    for path, part in zip(paths, (rows[:1100], rows[:0], rows[1100:]), strict=True):
        part.save(path)
    library = distributed.Library(paths)
    assert len(library.partitions) > len(paths)
    check_searches(rows, library, itself=kind in ("bits", "counts"))
    kept = library.persist()
    check_searches(rows, kept, itself=False)
    assert kept.ids() == rows.ids
    assert len(pickle.dumps(kept.partitions[0].rows.compute())) < 1000  # workers map it, and never send it
    rows[1:].save(paths[0])
    with pytest.raises(ValueError, match=r"large\.gpusim: this is not the file that was opened"):
        distributed.top_k(rows[:1], library, k=1)


def test_a_worker_dies_in_mid_search(client, tmp_path):
    def deadly(rows, marker=tmp_path / "died"):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return rows

    parts = [dask.delayed(deadly if index == 7 else np.asarray)(rows) for index, rows in enumerate(np.split(X, 10))]
    check_equal(distributed.top_k(X[:9], parts, k=5), gpusim.top_k(X[:9], X, k=5))
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2, timeout=60)


def test_kernels_keep_to_one_thread(client):
    from gpusim.distributed.tasks import task

    assert task(gpusim.get_num_threads).compute() == 1


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_a_worker_keeps_a_library_on_its_gpu(xp):
    with dask.config.set(scheduler="synchronous"):
        library = distributed.Library(da.from_array(X, chunks=(80, 100))).persist()
        assert isinstance(library.partitions[0].rows.compute().words, xp.ndarray)
        same(distributed.top_k(X[:4], library, k=3).indices, ranking(bit_matrix(X[:4], X, "tanimoto"))[:, :3])


def test_a_corrupt_partition_fails_the_job(client, files):
    lines = files[2].read_text().splitlines()
    lines[20] = "zz" + lines[20][2:]
    files[2].write_text("\n".join(lines))
    for library in (files, distributed.Library(files).persist()):
        with pytest.raises(ValueError, match=r"part2\.fps, line 21"):
            distributed.top_k(X[:3], library, k=2)


def test_bad_libraries(client, files):
    with pytest.raises(ValueError, match=r"part\d\.fps.*: queries has 3 features and library has 100"):
        distributed.top_k([[1, 0, 1]], files, k=1)
    gpusim.write_fps(files[4], Fingerprints.from_dense(X[:1], ids=["a"], fp_type="other"))
    with pytest.raises(ValueError, match="fingerprint type 'test' and another has 'other'"):
        distributed.top_k(X[:1], files, k=1)
    with pytest.raises(ValueError, match="partition 1: library has NaN or infinity in row 0"):
        distributed.top_k([[1, 2]], da.from_array(np.array([[1, 2], [np.nan, 1]]), chunks=1), k=1)
    with pytest.raises(TypeError, match="Dask array or a list of files"):
        distributed.top_k(X, X, k=1)
    with pytest.raises(ValueError, match="empty list"):
        distributed.top_k(X, [], k=1)


@pytest.mark.parametrize("noise", [None, 3])
@pytest.mark.parametrize("kind", [np.int64, str])
def test_clusterings_with_unlike_chunks(client, kind, noise):
    from sklearn.metrics import adjusted_rand_score

    random = np.random.default_rng(2)
    a = np.sort(random.integers(-5, 60, 900))  # each chunk has labels of its own
    a = np.char.add("c", a.astype(str)) if kind is str else a
    b = np.arange(900) // 40 + random.integers(3, size=900)
    ours = distributed.compare_clusterings(da.from_array(a, ((0, 5, 400, 0, 495),)), da.from_array(b, 47), noise=noise)
    local = gpusim.compare_clusterings(a, b, noise=noise)
    assert type(ours) is type(local)
    assert ours.scores() == local.scores()
    same(np.asarray(ours.table), np.asarray(local.table))
    same(ours.table.row_labels, local.table.row_labels)
    assert (ours.adjusted_rand == pytest.approx(adjusted_rand_score(a, b))) == (noise is None)


def test_label_images_with_ignored_items(client):
    from sklearn.metrics import adjusted_rand_score

    a, b = np.random.default_rng(0).integers(0, 4, (2, 6, 7, 5))
    kept = (a != 0) & (b != 0)
    for other in (da.from_array(b, (4, 7, 2)), b):
        ours = distributed.compare_clusterings(da.from_array(a, (3, 4, 5)), other, ignore=0)
        assert ours.n_items == kept.sum()
        assert ours.adjusted_rand == pytest.approx(adjusted_rand_score(a[kept], b[kept]))
    with pytest.raises(TypeError, match="noise='0' is not the label 0"):
        distributed.compare_clusterings(da.from_array(a), b, noise="0")
    with pytest.raises(ValueError, match="b must be a vector of labels or a label image"):
        distributed.compare_clusterings(da.zeros((2, 2)), [[0, 1], [2, 3]])


def test_other_label_inputs(client):
    labels = da.arange(20, chunks=6)
    assert distributed.compare_clusterings(labels[labels >= 10] // 5, [1] * 5 + ["1"] * 5).rand == 1
    assert distributed.compare_clusterings(labels * 0, gpusim.butina(np.ones((20, 1)), threshold=1)).rand == 1
    assert distributed.compare_clusterings(labels[:0], labels[:0]).table.shape == (0, 0)
    with pytest.raises(ValueError, match="a has 20 labels and b has 19"):
        distributed.compare_clusterings(labels, labels[1:])
    with pytest.raises(ValueError, match=r"in the chunk from item 6: b .*missing"):
        distributed.compare_clusterings(labels, da.where(labels == 7, np.nan, 1.0))


@pytest.mark.parametrize("mode", ["-k 3", "--threshold 0.6"])
@pytest.mark.parametrize("with_queries", [False, True])
def test_the_command_line(client, files, tmp_path, mode, with_queries):
    gpusim.write_fps(whole := tmp_path / "whole.fps", Fingerprints.from_dense(X, ids=IDS))
    options = [*mode.split(), *["--queries", str(files[2])] * with_queries]
    expected = run(["search", str(whole), *options]).stdout
    assert expected.count("\n") > 100
    assert run(["search", *map(str, files), *options, "--scheduler", client.scheduler.address]).stdout == expected
    if with_queries:
        assert run(["search", *map(str, files), *options]).stdout == expected


def test_the_command_line_names_a_corrupt_partition(client, files, tmp_path):
    files[4].write_text(files[4].read_text() + "0\tshort\n")
    options = ["--queries", str(files[2]), "-k", "1", "-o", str(tmp_path / "hits.tsv")]
    failed = run(["search", *map(str, files), *options, "--scheduler", client.scheduler.address], status=1)
    assert "part4.fps, line" in failed.stderr
    assert not (tmp_path / "hits.tsv").exists()


def test_label_columns_with_unequal_indexes_are_refused(client):
    column = pd.Series([0, 0, 1, 1, 1], list("abcde"))
    a, b = column[list("abcd")], column[list("acbe")]
    lazy = dd.from_pandas(a, npartitions=2)
    for first in (a, lazy):
        with pytest.raises(ValueError, match="a and b have different pandas indexes"):
            distributed.compare_clusterings(first, b)
    assert distributed.compare_clusterings(b, lazy.values).adjusted_rand == -0.5
    assert distributed.compare_clusterings(lazy, lazy + 1).adjusted_rand == 1
    assert distributed.compare_clusterings(lazy, b.reset_index(drop=True)).adjusted_rand == -0.5


def test_instances_of_objects_that_span_chunks(client):
    a, b = segmentations(0, 60, (96, 128))
    found = distributed.compare_clusterings(da.from_array(a, (40, 50)), da.from_array(b, (96, 70))).instances()
    check_against_scipy(found, a, b, 0.5)
    with pytest.raises(ValueError, match="leave out ignore="):
        distributed.compare_clusterings(da.from_array(a), b, ignore=0).instances()


@pytest.mark.parametrize("saved", [False, True])
def test_a_library_finds_ids_and_reads_columns(client, saved, tmp_path):
    ids, prices = [*"abcdefga", "h"], np.arange(9.0)
    rows = gpusim.Fingerprints.from_dense(np.tri(9), ids=ids).with_columns({"price": prices, "name": ids})
    parts = [rows[:4], rows[4:5], rows[5:]]
    if saved:
        for number, part in enumerate(parts):
            part.save(tmp_path / f"{number}.gpusim")
        parts = sorted(tmp_path.iterdir())
    library = distributed.Library(parts)
    assert library.rows_of(["h", "b", "e", "b"]).tolist() == [8, 1, 4, 1]
    assert list(library.columns) == ["price", "name"]
    assert library.columns["name"].tolist() == ids
    hits = distributed.top_k(rows[8], library, k=2, where=library.columns["price"] < 6)
    assert hits.to_dict()["price"].tolist() == [5, 4]
    for call, message in (
        (lambda: library.rows_of("a"), "2 rows have the id 'a', such as rows 0 and 7"),
        (lambda: distributed.top_k(rows, library, k=1, where=pd.Series(True, ids[::-1])), "in another order"),
        (lambda: library.rows_of(3), "no row has the id 3; the ids are like 'a'"),
        (lambda: distributed.Library([rows.without_ids()]).rows_of("a"), "have no ids"),
        (lambda: distributed.Library([rows, rows.with_columns({"name": None})]).columns, "columns differ"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(KeyError, match="no column is named 'cost'"):
        library.columns["cost"]
