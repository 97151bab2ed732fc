import gzip
import pickle
import random
import re

import numpy as np
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import MACCSkeys

from gpusim import Fingerprints
from gpusim.io import FileFormatError, iter_fps, read_fps, source, write_fps
from gpusim.runtime import limits

CLEAN = b"#FPS1\n#num_bits=12\n#type=Toy/1\n0108\tfirst one\nfF00\tb\n0000\tb\n"


def saved(tmp_path, data, name="x.fps"):
    (tmp_path / name).write_bytes(data)
    return tmp_path / name


def random_fingerprints(n, n_bits):
    dense = np.random.default_rng(n_bits).random((n, n_bits)) < 0.4
    return Fingerprints.from_dense(dense, ids=[f"é {row}" for row in range(n)], fp_type="T/1 a=2")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        gzip.compress(CLEAN, mtime=0),
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\n\n  \n"),
        CLEAN.replace(b"\n", b" \n"),
        CLEAN.replace(b"\n", b"\t\t\n\t\t\t\t\t\t\n"),
        CLEAN.replace(b"\tb\n", b"\tb\t0.5\tmore\n"),
        CLEAN.replace(b"#type", b"#source=C:\\caf\xe9\n#type"),
    ],
)
@pytest.mark.parametrize("block_bytes", [3, 1 << 20])
def test_every_spelling_gives_the_same_records(tmp_path, monkeypatch, data, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    found = read_fps(saved(tmp_path, data))
    assert (found.n_bits, found.fp_type, found.ids) == (12, "Toy/1", ["first one", "b", "b"])
    assert [np.flatnonzero(row).tolist() for row in found.to_dense()] == [[0, 11], list(range(8)), []]


def test_bit_order_is_rdkits(tmp_path):
    keys = MACCSkeys.GenMACCSKeys(Chem.MolFromSmiles("CC(=O)Oc1ccccc1C(=O)O"))
    text = f"#FPS1\n#num_bits=167\n{DataStructs.BitVectToFPSText(keys)}\t0\n"
    assert read_fps(saved(tmp_path, text.encode())).to_dense()[0].tolist() == list(keys)
    write_fps(tmp_path / "ours.fps", Fingerprints.from_dense([list(keys)]))
    assert (tmp_path / "ours.fps").read_text() == text


@pytest.mark.parametrize(("data", "shape"), [(b"", (0, 0)), (b"#num_bits=9", (0, 9)), (b"0a0b0c\tx", (1, 24))])
def test_width_without_a_header_or_records(tmp_path, data, shape):
    assert read_fps(saved(tmp_path, data)).shape == shape
    assert [piece.shape for piece in iter_fps(tmp_path / "x.fps")] == [shape]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b"01g0\tx", "'g' is not a hex digit"),
        (b"0100 x", "' ' is not a hex digit"),
        (b"010\tx", "odd number"),
        (b"01\tx\ty", "2 hex digits, but 12 bits take 4"),
        (b"010000\tx", "6 hex digits"),
        (b"0110\tx", "past num_bits=12"),
        (b"0100", "no id"),
        (b"0100\t \tx", "no id"),
        (b"\tx", "0 hex digits"),
        (b"0100\tcaf\xe9", "UTF-8"),
        (b"#FPS1", "header line follows"),
        ("0100\t\u00a0".encode(), "no id"),
    ],
)
@pytest.mark.parametrize("block_bytes", [3, 1 << 20])
def test_a_bad_record_names_file_line_and_cause(tmp_path, monkeypatch, record, cause, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    with pytest.raises(ValueError, match=rf"x\.fps, line 8: .*{cause}") as caught:
        read_fps(saved(tmp_path, CLEAN + b"\n" + record + b"\nzz\tlater\n"))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("width", [b"0", b"-8", b"8.0", b"", b"9" * 5000])
def test_a_bad_width(tmp_path, width):
    with pytest.raises(ValueError, match="line 2: num_bits"):
        read_fps(saved(tmp_path, b"#FPS1\n#num_bits=" + width + b"\n01\ta\n"))


def test_damaged_gzip(tmp_path):
    whole = gzip.compress(CLEAN, mtime=0)
    for data in (whole[:-9], whole[:-6] + b"\0" * 6, whole[:10] + b"\xff" * 20):
        with pytest.raises(FileFormatError, match="gzip"):
            read_fps(saved(tmp_path, data))


def plain_reading(data):
    """The format, a line at a time: the records as (number, id), or the first bad line's number."""
    n_bits, records, has_ids = None, [], None
    for number, line in enumerate(data.splitlines(), 1):
        if not line.strip():
            continue
        if line.startswith(b"#") and not records:
            if match := re.fullmatch(rb"#\s*num_bits\s*(?:=(.*))?", line):
                if not (match[1] or b"").strip().isdigit() or not (n_bits := int(match[1])):
                    return number
            elif re.match(rb"#\s*type\s*=", line) and not line.isascii():
                return number
            continue
        if not (match := re.fullmatch(rb"((?:[0-9a-fA-F]{2})+)(?:\t( *[^\s][^\t]*)(\t.*)?|[ \t]*)", line)):
            return number
        has_ids = match[2] is not None if not records else has_ids
        if has_ids != (match[2] is not None):
            return number
        n_bits = n_bits or 4 * len(match[1])
        value = int.from_bytes(bytes.fromhex(match[1].decode()), "little")
        if len(match[1]) != 2 * -(-n_bits // 8) or value >> n_bits or not line.isascii():
            return number
        records.append((value, match[2].decode().strip() if has_ids else str(len(records))))
    return records


def test_fuzzed_files_read_as_a_plain_parser_reads_them(tmp_path, monkeypatch):
    rng, n_read = random.Random(0), 0
    for _ in range(1500):
        monkeypatch.setattr(source, "BLOCK_BYTES", rng.choice([3, 20, 1000]))
        data = bytearray(CLEAN)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 4])] = rng.choices(b"0f1g\t\n\r #=\0\xff", k=rng.randint(0, 2))
        try:
            found = read_fps(saved(tmp_path, data))
        except FileFormatError as error:
            outcome = error.line
        else:
            values = [int.from_bytes(row.tobytes(), "little") for row in found.words]
            outcome, n_read = list(zip(values, found.ids, strict=True)), n_read + 1
        assert outcome == plain_reading(bytes(data)), data
    assert 200 < n_read < 1300


@pytest.mark.parametrize("n_bits", [1, 8, 63, 64, 65, 881, 2048])
@pytest.mark.parametrize("name", ["x.fps", "x.FPS.GZ"])
def test_round_trip(tmp_path, xp, n_bits, name):
    given = random_fingerprints(30, n_bits)
    write_fps(tmp_path / name, given.to("cpu" if xp is np else "cuda"))
    found = read_fps(tmp_path / name)
    assert (found.n_bits, found.ids, found.fp_type) == (n_bits, given.ids, "T/1 a=2")
    assert np.array_equal(found.words, given.words)
    assert (tmp_path / name).read_bytes().startswith(b"\x1f\x8b" if name.endswith("GZ") else b"#FPS1\n")


def test_pieces_are_bounded_and_make_up_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 500)
    given, done = random_fingerprints(500, 166), []
    write_fps(tmp_path / "x.fps", given)
    pieces = list(iter_fps(tmp_path / "x.fps", chunk_bytes=4000, progress=done.append))
    assert all(0 < len(piece) < 60 and piece.fp_type == "T/1 a=2" for piece in pieces)
    assert np.array_equal(np.concatenate([piece.words for piece in pieces]), given.words)
    assert [name for piece in pieces for name in piece.ids] == given.ids
    assert 0 < done[0] < 0.1 < 0.99 < done[-2]


def test_a_file_larger_than_memory_is_refused_but_streams(tmp_path, monkeypatch):
    write_fps(tmp_path / "x.fps", random_fingerprints(500, 166))
    monkeypatch.setattr(limits, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(limits, "available_memory", lambda: 10_000)
    with pytest.raises(MemoryError, match="iter_fps"):
        read_fps(tmp_path / "x.fps")
    assert sum(map(len, iter_fps(tmp_path / "x.fps", chunk_bytes=4000))) == 500


@pytest.mark.parametrize("name", ["a\tb", "a\nb", "a\r", "", " "])
def test_an_id_that_fps_cannot_hold_leaves_the_old_file(tmp_path, name):
    path = saved(tmp_path, CLEAN)
    with pytest.raises(ValueError, match="FPS cannot hold"):
        write_fps(path, Fingerprints.from_dense([[1], [0]], ids=["fine", name]))
    assert path.read_bytes() == CLEAN
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("text", [b"0108\nff00\n0000", b"#FPS1\r\n0108\t\r\n\r\nff00 \r\n0000\t\r\n"])
@pytest.mark.parametrize("block_bytes", [3, 1 << 20])
def test_records_of_hex_alone_are_numbered(tmp_path, monkeypatch, text, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    found = read_fps(saved(tmp_path, text))
    assert (found.ids, found.n_bits, found.words[:, 0].tolist()) == (["0", "1", "2"], 16, [0x801, 0xFF, 0])
    with pytest.raises(FileFormatError, match="line 2: the record has an id, unlike the first"):
        read_fps(saved(tmp_path, b"01\n02\tb\n"))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("block_bytes", [3, 1 << 20])
def test_other_encodings_are_stated(tmp_path, monkeypatch, encoding, block_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
    path = saved(tmp_path, "#FPS1\r\n01\t5 µM\r\n02\tb\r\n".encode(encoding))
    assert read_fps(path, encoding=encoding).ids == ["5 µM", "b"]
    with pytest.raises(FileFormatError, match="--encoding"):
        read_fps(path)


@pytest.mark.parametrize("end", ["\r", "\r\n", "\n"])
def test_any_line_ends_stream(tmp_path, monkeypatch, end):
    monkeypatch.setattr(source, "BLOCK_BYTES", 101)
    monkeypatch.setattr(source, "PEEK_BYTES", 4)
    path = saved(tmp_path, "".join(f"0108\t{row}{end}" for row in range(999)).encode() + b"zz\tlast")
    pieces = iter_fps(path, chunk_bytes=1)
    assert 0 < len(next(pieces)) < 20
    with pytest.raises(FileFormatError, match="line 1000: 'z'"):
        list(pieces)


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_LINE_BYTES", 2 << 20)
    with pytest.raises(FileFormatError, match="longer than the limit of 2 MiB"):
        read_fps(saved(tmp_path, gzip.compress(b"0" * (5 << 20))))


@pytest.mark.parametrize("name", ["x.fpb", "x.FPB.gz", "x.npy", "x.csv", "x.fps.zst", "x.gpusim"])
def test_a_name_of_another_format_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match=r"end the name in \.fps"):
        write_fps(tmp_path / name, random_fingerprints(2, 8))
    assert not list(tmp_path.iterdir())


def test_write_takes_only_fingerprints(tmp_path):
    with pytest.raises(TypeError, match="from_dense"):
        write_fps(tmp_path / "x.fps", np.ones((2, 8), np.uint8))
