"""A saved library that is damaged, or changes while it is open, gives the right answer or a FileFormatError."""

import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import gpusim
from gpusim.io import FileFormatError
from gpusim.io.saved import archive, split_library
from tests.io.test_library import MAKERS, VERSION_1, dense, example, kinds

N_ROWS, WIDTH = 1100, 40


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """Several segments and many blocks, searched as those of a large library are."""
    monkeypatch.setattr("gpusim.io.saved.writing.SEGMENT_ROWS", 512)
    monkeypatch.setattr(archive, "BLOCK_BYTES", 64)
    monkeypatch.setattr(archive, "LARGE_BLOCK_BYTES", 4096)
    monkeypatch.setattr("gpusim.accelerators.file_planes.FilePlanes.seconds", lambda *_: 0)


def random_rows(kind, seed=0):
    random = np.random.default_rng(seed)
    ids = range(N_ROWS) if kind == "counts" else [f"CHEMBL{number}" for number in range(N_ROWS)]
    rows = MAKERS[kind](random.integers(1, 9, (N_ROWS, WIDTH)) * (random.random((N_ROWS, WIDTH)) < 0.3), ids=ids)
    return rows.with_columns({"price": random.random(N_ROWS), "note": map(str, ids)} if kind == "bits" else {})


def row_totals(rows):
    """A container keeps these, so only their first use needs the file."""
    return rows.counts.tolist()


def jobs(sound):
    """Each way to read a library, as a function that gives plain values."""
    query, last = sound[1], len(sound) - 1
    last_id = sound.ids[last]

    def hits(found):
        return found.indices.tolist(), found.scores.tolist(), found.ids, list(map(list, found.to_dict().values()))

    return [
        lambda rows: hits(gpusim.top_k(query, rows, k=last // 2)),
        lambda rows: hits(gpusim.threshold_search(query, rows, threshold=0.1)),
        lambda rows: gpusim.pairwise_similarity(query, rows).tolist(),
        lambda rows: dense(rows).tobytes(),
        lambda rows: dense(rows[last]).tobytes(),
        lambda rows: dense(rows[[last, 0, 5]]).tobytes(),
        lambda rows: dense(rows[3:][::-2]).tobytes(),
        lambda rows: dense(rows[::-3][np.arange(last // 3)]).tobytes(),
        lambda rows: dense(pickle.loads(pickle.dumps(rows[512:]))).tobytes() + dense(rows[:1]).tobytes(),
        lambda rows: list(rows.ids),
        lambda rows: rows.ids[last],
        lambda rows: rows.rows_of([last_id]).tolist(),
        *(lambda rows, name=name: rows.columns.take(slice(None))[name].tolist() for name in sound.columns),
        *([row_totals] if hasattr(sound, "counts") else []),
    ]


def regions(path):
    """Each member's ZIP header, .npy header and data, and then the directory, as ranges of the file's bytes."""
    data = path.read_bytes()
    with zipfile.ZipFile(path) as file:
        for member in file.infolist():
            start = data.index(file.read(member), member.header_offset)
            stop, values = start + member.file_size, start + 128 * member.filename.endswith(".npy")
            yield from filter(None, (range(member.header_offset, start), range(start, values), range(values, stop)))
    yield range(stop, len(data))


def damaged_copies(path, random):
    """For each region: one flipped bit, a stretch of zeros, a cut, and two stretches swapped."""
    sound = path.read_bytes()
    for region in regions(path):
        flipped, zeroed, at = bytearray(sound), bytearray(sound), random.choice(region)
        flipped[at] ^= 1 << random.integers(8)
        zeroed[at : region.stop] = bytes(region.stop - at)
        yield from (flipped, zeroed, sound[:at])
        if len(region) > 128:  # every row keeps its number of bits and its one position, so only a checksum can tell
            first, second, rest = (region.start + offset for offset in (0, 64, 128))
            yield sound[:first] + sound[second:rest] + sound[first:second] + sound[rest:]


@kinds
@pytest.mark.parametrize("has_blocks", [True, False], ids=["block checksums", "ZIP's alone"])
def test_damage_in_every_region(tmp_path, kind, has_blocks, kernels):
    sound, path = example(kind, 600 if kind == "bits" else 20), VERSION_1 / f"{kind}.gpusim"
    if has_blocks:
        (sound := random_rows(kind)).save(path := tmp_path / "sound.gpusim")
    answers, outcomes = {job: job(sound) for job in jobs(sound)}, set()
    assert all(job(gpusim.load(path)) == answer for job, answer in answers.items())
    for number, data in enumerate(damaged_copies(path, np.random.default_rng(0))):
        (copy := tmp_path / f"{number}.gpusim").write_bytes(data)
        for job, answer in answers.items():
            try:
                outcomes.add(job(gpusim.load(copy)) == answer)  # opened anew, so that no job relies on another's check
            except FileFormatError as error:
                outcomes.add(error.path == str(copy) and "refused")
        assert False not in outcomes, number
    assert outcomes == {True, "refused"}


def overwrite(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def test_one_flipped_bit_in_an_id(tmp_path):
    random_rows("bits").save(path := tmp_path / "a.gpusim")
    overwrite(path, b"CHEMBL25\xff", b"CHEMBL24\xff")
    library = gpusim.load(path)
    for _ in range(2):  # a block that has failed does not count as checked
        with pytest.raises(FileFormatError, match=r"a\.gpusim: the library is damaged.*ids\.npy"):
            library.ids[25]
    assert library.ids[1000] == "CHEMBL1000"
    with pytest.raises(FileFormatError, match="checksum"):
        gpusim.load(path, verify=True)


def test_a_query_checks_only_its_own_planes_and_only_once(tmp_path, monkeypatch):
    rows, checked, checksum = random_rows("bits")[:1024], [], archive.xxh3_64_intdigest
    rows.save(path := tmp_path / "a.gpusim")
    library, query = gpusim.load(path), [np.arange(WIDTH) < 2]
    monkeypatch.setattr(archive, "xxh3_64_intdigest", lambda block: checked.append(len(block)) or checksum(block))
    assert gpusim.threshold_search(query, library, threshold=0.9).indices.size == 0
    assert sum(checked) == 2 * 1024 // 8
    gpusim.threshold_search(query, library, threshold=0.9)
    assert sum(checked) == 2 * 1024 // 8


def test_a_copy_that_stopped_halfway_over_another_library(tmp_path):
    old, new = tmp_path / "old.gpusim", tmp_path / "new.gpusim"
    random_rows("reals").save(old)
    random_rows("reals", seed=1).save(new)
    with zipfile.ZipFile(new) as file, open(old, "r+b") as target:
        target.write(new.read_bytes()[: file.getinfo("ids.npy").header_offset])  # the values, and their checksums
    with pytest.raises(FileFormatError, match="checksum"):
        np.asarray(gpusim.load(old))


@kinds
def test_parts_for_workers_are_checked(tmp_path, kind):
    random_rows(kind).save(path := tmp_path / "a.gpusim")
    with np.load(path) as file:
        values = file["planes/1" if kind == "bits" else "values"].tobytes()
    overwrite(path, values, values[:-64] + bytes(byte ^ 1 for byte in values[-64:]))
    first, *others = split_library(path, 3, 1 << 30)
    assert dense(first()).tolist() == dense(random_rows(kind)[: len(first())]).tolist()
    with pytest.raises(FileFormatError, match="checksum"):
        [dense(part()) for part in others]


@kinds
@pytest.mark.parametrize("change", ["smaller", "same size", "cut after a move"])
def test_a_file_that_changes_while_it_is_open(tmp_path, kind, change, kernels):
    (sound := random_rows(kind)).save(path := tmp_path / "a.gpusim")
    os.utime(path, (0, 0))  # or the clock might not have moved by the time of the change
    fresh, used = gpusim.load(path), gpusim.load(path)
    for job in jobs(sound):
        job(used)
    part = fresh[:512]
    if change == "smaller":
        shutil.copyfile(VERSION_1 / "reals.gpusim", path)
    elif change == "same size":
        path.write_bytes(path.read_bytes()[::-1])
    else:
        os.truncate(path.rename(tmp_path / "moved"), 100)
    for job, rows in [
        (job, rows) for job in jobs(sound) for rows in (fresh, used) if (job, rows) != (row_totals, used)
    ]:
        with pytest.raises(FileFormatError, match="has changed since it was opened"):
            job(rows)
    with pytest.raises(FileFormatError, match="has changed since it was opened"):
        gpusim.top_k(sound[0], part, k=1)
    assert "1,100 × 40" in repr(used)


@kinds
def test_rows_that_were_copied_out_do_not_need_the_file(tmp_path, kind):
    (sound := random_rows(kind)).save(path := tmp_path / "a.gpusim")
    library = gpusim.load(path)
    some, whole = library[[4, 2]], library.concatenate([library])
    os.truncate(path, 0)
    assert (dense(some).tolist(), some.ids) == (dense(sound[[4, 2]]).tolist(), sound[[4, 2]].ids)
    assert (dense(whole).tolist(), whole.ids) == (dense(sound).tolist(), sound.ids)
