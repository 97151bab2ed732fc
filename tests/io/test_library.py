"""Saved libraries: what comes back, the bytes of the format, and files that hold impossible values."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xxhash
from scipy import sparse

import gpusim
from gpusim import CountFingerprints, Fingerprints, Vectors
from gpusim.data.container import ids_at
from gpusim.io import FileFormatError, write_library
from gpusim.io.saved import archive
from gpusim.io.saved.reading import Manifest
from tests.oracle import random_bits

same = np.testing.assert_array_equal

VERSION_1 = Path(__file__).parent / "version_1"
MAKERS = {
    "bits": lambda X, **options: Fingerprints.from_dense(X > 0, **options),
    "counts": CountFingerprints.from_dense,
    "reals": lambda X, **options: Vectors(X.astype(np.float32) / 4, **options),
    "sparse_reals": lambda X, **options: Vectors(sparse.csr_array(X / 4), **options),
}
kinds = pytest.mark.parametrize("kind", MAKERS)


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr("gpusim.io.saved.writing.SEGMENT_ROWS", 512)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "library.gpusim"


def dense(rows):
    return rows.to_scipy().toarray() if isinstance(rows, CountFingerprints) else np.asarray(rows)


def example(kind, n_rows=600, width=10):
    """The files in version_1 hold these, so they must never change."""
    row, column = np.ogrid[:n_rows, :width]
    ids = range(7, 7 + n_rows) if kind == "counts" else [f"µ{number}" for number in range(n_rows)]
    return MAKERS[kind]((row * (column + 3) % 11 < 4) * (1 + row % 3), ids=ids, fp_type="example")


def assert_equal(rows, expected):
    assert isinstance(rows, type(expected))
    assert (rows.shape, rows.ids, rows.fp_type) == (expected.shape, expected.ids, expected.fp_type)
    same(dense(rows), dense(expected), strict=True)


@kinds
@pytest.mark.parametrize("shape", [(0, 0), (0, 9), (3, 0), (1, 1), (64, 64), (512, 65), (1100, 167)])
def test_what_is_saved_comes_back(path, kind, shape):
    rows = MAKERS[kind](random_bits(0, *shape) * np.arange(1, shape[1] + 1), ids=range(shape[0]), fp_type="t")
    rows.save(path)
    assert_equal(gpusim.load(path, verify=True), rows)
    assert_equal(pickle.loads(pickle.dumps(gpusim.load(path))), rows)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", ">f4", "f8"])
def test_reals_keep_their_dtype_and_are_mapped(path, dtype):
    X = np.random.default_rng(0).normal(3, 1, (9, 6)).astype(dtype)
    Vectors(X)[::2].save(path)
    data = gpusim.load(path).data
    same(data, X[::2].astype(X.dtype.newbyteorder("=")), strict=True)
    assert (data.flags.owndata, data.flags.writeable) == (False, False)


def test_rows_on_a_gpu(path, gpu):
    for kind in ("bits", "counts", "reals"):
        example(kind).to("cuda").save(path)
        assert_equal(gpusim.load(path).to("cuda").to("cpu"), example(kind))


@kinds
def test_pieces_give_the_same_bytes(path, tmp_path, kind):
    rows = example(kind, 1700)
    rows.save(path)
    cuts = [0, 0, 1, 70, 70, 600, 1650, 1700]
    pieces = (rows[start:stop] for start, stop in zip(cuts, cuts[1:]))  # noqa: B905, RUF007
    for again in (pieces, [gpusim.load(path)]):
        write_library(other := tmp_path / "other.gpusim", again)
        assert other.read_bytes() == path.read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["library.gpusim", "other.gpusim"]


@kinds
def test_files_without_block_checksums_open_for_good(kind):
    n_rows = 600 if kind == "bits" else 20
    assert_equal(gpusim.load(VERSION_1 / f"{kind}.gpusim", verify=True), example(kind, n_rows))


def test_the_documented_format_reads_with_numpy_alone(path):
    X, ids = random_bits(1, 1100, 70), [f"id {number}" for number in range(1100)]
    Fingerprints.from_dense(X, ids=ids).save(path)
    with np.load(path) as file:
        manifest, found = json.loads(file["gpusim.json"]), np.empty_like(X)
        for number, start in enumerate(range(0, manifest["rows"], size := manifest["segment_rows"])):
            order = file["order"][start : start + size]
            by_position = np.unpackbits(file[f"planes/{number}"].view(np.uint8), axis=1, bitorder="little").T
            found[start + order] = by_position[: len(order)]
            same(np.repeat(*file["runs"].T)[start : start + size], np.sort(X[start : start + size].sum(axis=1)))
            assert not by_position[len(order) :].any()
        assert file["ids"].tobytes().split(b"\xff") == [*map(str.encode, ids), b""]
        assert file["ids"][file["id_offsets"][2] :].tobytes().startswith(b"id 128\xff")
        for name in ("planes/0", "order", "ids"):
            data, (size, *checksums) = file[name].tobytes(), file[f"checksums/{name}"].tolist()
            assert checksums == [xxhash.xxh3_64(data[at : at + size]).intdigest() for at in range(0, len(data), size)]
    same(found, X)
    with zipfile.ZipFile(path) as file:
        assert file.testzip() is None


def test_rows_are_read_without_the_rest(path):
    X, ids = random_bits(2, 1300, 130), np.array([f"m{number}" for number in range(1300)])
    Fingerprints.from_dense(X, ids=ids).save(path)
    rows = gpusim.load(path)
    for key in (
        5,
        -1,
        slice(512, 1024),
        slice(512, None),
        slice(500, 530),
        slice(None, None, -97),
        [1299, 0, 600, 0],
        [],
    ):
        same(np.asarray(rows[key]), X[key].reshape(-1, 130))
        assert rows[key].ids == np.atleast_1d(ids[key]).tolist()
    same(rows.counts, X.sum(axis=1))
    same(np.concatenate([row.to_dense() for row in rows]), X)
    assert not rows.is_read


def test_ids_act_as_a_list(path, monkeypatch):
    monkeypatch.setattr("gpusim.io.saved.values.IDS_AT_ONCE", 100)
    ids = ["", "a\tb\n", "ÿ", "\udcff", "\0", "分子", *map(str, range(300))]
    Vectors(np.zeros((306, 1)), ids).save(path)
    saved = gpusim.load(path).ids
    assert (saved == ids, ids == saved, saved == ids[::-1]) == (True, True, False)
    for key in (0, -1, np.int64(64), slice(60, 70), slice(None, None, -2), slice(3, None, 70), slice(9, 2)):
        assert saved[key] == ids[key]
    for rows in ([5, 305, 5], np.random.default_rng(0).integers(306, size=400), [0, 99, 100, 305] * 20):
        assert ids_at(saved, np.array(rows)) == [ids[row] for row in rows]
    assert (saved.index("200"), "分子" in saved, "x" in saved) == (206, True, False)
    assert repr(saved).endswith("'分子', ... 306 ids]")
    with pytest.raises(IndexError):
        saved[306]


@pytest.mark.parametrize("n_wanted", [17, 300, 9000])
def test_scattered_ids_and_texts(path, monkeypatch, n_wanted):
    monkeypatch.setattr("gpusim.io.saved.values.IDS_AT_ONCE", 500)
    random = np.random.default_rng(n_wanted)
    ids = [f"é{row}" * (row % 4) if row % 1000 else "x" * 9000 for row in range(5001)]
    Vectors(np.zeros((len(ids), 1)), ids).with_columns({"text": ids[::-1]}).save(path)
    rows = np.append(random.integers(len(ids), size=n_wanted), [5000, 0])
    taken = gpusim.load(path)[rows]
    assert taken.ids == [ids[row] for row in rows]
    assert taken.columns["text"].tolist() == [ids[-1 - row] for row in rows]
    assert ids_at(gpusim.load(path).ids[::-3], rows // 3) == [ids[::-3][row] for row in rows // 3]
    data = bytearray(path.read_bytes())
    data[data.index("é4999".encode()) + 2] ^= 1
    (damaged := path.with_name("damaged.gpusim")).write_bytes(data)
    with pytest.raises(FileFormatError, match="checksum"):
        ids_at(gpusim.load(damaged).ids, rows)


ONE = Vectors([[1.0]], ["a"])


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([], "no pieces"),
        ([np.ones((1, 1))], "is made of Fingerprints"),
        ([ONE, Fingerprints.from_dense([[1]])], "mix reals and bits"),
        ([ONE, Vectors([[1.0, 2.0]], ["a"])], "mix widths"),
        ([ONE, Vectors([[1]], ["a"])], "mix float64 and int64"),
        ([ONE, Vectors([[1.0]])], "mix text ids and no ids"),
        ([Vectors([[1.0]], fp_type=name) for name in "ab"], "fingerprint type"),
        ([Vectors([[1.0], [2.0]], ["a", 1])], "not int and str"),
        ([Vectors([[1.0]], [2**63])], "fit in int64"),
    ],
)
def test_a_refused_save_leaves_the_old_file(path, pieces, message):
    ONE.save(path)
    with pytest.raises((ValueError, TypeError), match=message):
        write_library(path, pieces)
    assert_equal(gpusim.load(path, verify=True), ONE)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("name", ["a.fps", "a.gpusim.gz", "a"])
def test_other_names_are_refused(tmp_path, name):
    with pytest.raises(ValueError, match=r"must end in \.gpusim"):
        ONE.save(tmp_path / name)


def test_an_open_library_outlives_its_file(path):
    example("bits").save(path)
    rows = gpusim.load(path)
    ONE.save(path)
    assert_equal(rows, example("bits"))


def rewritten(path, change):
    """The file with sound checksums, after `change` has had its arrays and the fields of its manifest."""
    with np.load(path) as file:
        manifest = json.loads(file["gpusim.json"])
        arrays = {name: file[name] for name in file if name != "gpusim.json" and "checksums" not in name}
    change(arrays, manifest)
    with archive.ArchiveWriter(buffer := io.BytesIO(), ".") as writer:
        for name, array in arrays.items():
            writer.add(name, array)
        writer.finish("gpusim.json", json.dumps(manifest).encode())
    path.write_bytes(buffer.getvalue())
    return path


def use(rows):
    query = rows[1]
    hits = gpusim.top_k(query, rows, k=3)
    assert 0 <= hits.indices.min() <= hits.indices.max() < len(rows)
    gpusim.threshold_search(query, rows, threshold=0.1).ids  # noqa: B018
    return dense(rows), list(rows.ids or ())


def test_files_that_are_no_library(path):
    np.savez(buffer := io.BytesIO(), a=[1])
    for data in (b"", b"#FPS1\n", pickle.dumps(ONE), buffer.getvalue()):
        path.write_bytes(data)
        with pytest.raises(FileFormatError, match=r"library\.gpusim: this is not a saved library"):
            gpusim.load(path)


def test_a_newer_version_is_named(path):
    ONE.save(path)
    with pytest.raises(FileFormatError, match=r"format version 2.*upgrade"):
        gpusim.load(rewritten(path, lambda _, manifest: manifest.update(version=2, kind="graphs")))


@pytest.mark.parametrize(
    ("kind", "name", "at", "value", "message"),
    [
        ("bits", "runs", (0, 1), 1000, "runs do not fit"),
        ("bits", "runs", (-1, 0), 11, "runs do not fit"),
        ("bits", "order", 5, 512, "out of range"),
        ("bits", "order", slice(2), 0, "repeats"),
        ("bits", "planes/1", (0, 0), 2**64 - 1, "wrong number of set bits"),
        ("bits", "id_offsets", 1, 2**63, "offsets"),
        ("bits", "ids", 0, 0x80, "UTF-8"),
        ("counts", "indptr", 3, 2**40, "offsets"),
        ("counts", "keys", 1, 0, "out of order"),
        ("counts", "values", 1, 0, "zero"),
        ("sparse_reals", "keys", -1, 10, "out of range"),
        ("reals", "values", (2, 2), np.nan, "NaN"),
    ],
)
def test_values_that_cannot_be(path, kind, name, at, value, message):
    example(kind).save(path)
    rewritten(path, lambda arrays, _: arrays[name].__setitem__(at, value))
    with pytest.raises(ValueError, match=message):
        use(gpusim.load(path))


@kinds
def test_any_manifest_gives_an_error_or_rows(path, kind):
    example(kind, 20).save(path)
    sound, n_refused = path.read_bytes(), 0
    for field in Manifest._fields:
        for value in (None, -1, 0, 1, 1.0, 1024, 2**48, 2**70, "bits", "reals", "integer", "float16", [1]):
            (path := path.with_stem(f"{field}{value}")).write_bytes(sound)
            rewritten(path, lambda _, manifest, change={field: value}: manifest.update(change))
            try:
                rows = gpusim.load(path)
            except FileFormatError:
                n_refused += 1
            else:
                assert len(rows) == 20
                assert rows[[0, 19]].shape == (2, rows.shape[1])
    assert n_refused > 60


def test_the_format_of_columns_and_of_the_ids_hashes(path):
    for ids in ["é", "b"], [-5, 70]:
        gpusim.Vectors([[1], [2]], ids=ids).with_columns({"n": np.float32([1, 2]), "a/b": ["é", ""]}).save(path)
        with np.load(path) as file:
            assert list(json.loads(file["gpusim.json"])["columns"].items()) == [("n", "float32"), ("a/b", "text")]
            assert file["columns/0"].tobytes() == np.array([1, 2], "<f4").tobytes()
            assert (file["columns/1"].tobytes(), file["column_offsets/1"].tolist()) == (b"\xc3\xa9\xff\xff", [0, 4])
            assert file["id_hashes"].tolist() == [xxhash.xxh3_64_intdigest(str(name).encode()) % 2**16 for name in ids]


def test_a_library_from_before_columns_and_hashes():
    old = gpusim.load(VERSION_1 / "bits.gpusim")
    assert not old.columns
    assert old.rows_of([old.ids[2], old.ids[0]]).tolist() == [2, 0]
