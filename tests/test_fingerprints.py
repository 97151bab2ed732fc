import pickle

import numpy as np
import pytest
from scipy import sparse

import gpusim
from gpusim import Fingerprints
from gpusim.backend import to_host
from tests.oracle import molecules, random_bits

same = np.testing.assert_array_equal


@pytest.mark.parametrize("n_bits", [0, 1, 7, 8, 55, 64, 65, 166, 1021])
def test_round_trip(xp, n_bits):
    X = random_bits(n_bits, 9, n_bits)
    fingerprints = Fingerprints.from_dense(xp.asarray(X))
    assert (len(fingerprints), fingerprints.n_bits) == (9, n_bits)
    same(to_host(fingerprints.to_dense()), X)
    same(to_host(fingerprints.counts), X.sum(axis=1))
    same(Fingerprints.from_dense(sparse.csr_array(X)).to_dense(), X)
    for order in ("little", "big"):
        packed = xp.asarray(np.packbits(X, axis=1, bitorder=order))
        same(to_host(Fingerprints.from_packed(packed, n_bits=n_bits, bitorder=order).to_dense()), X)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "u8", "i8"])
@pytest.mark.parametrize("bitorder", ["little", "big"])
def test_any_word_size_gives_the_same_bits(xp, dtype, bitorder):
    X, size = random_bits(0, 20, 128), 8 * int(dtype[1])
    X[:, [0, 7, 31, 63, 127]] = 1
    weights = [1 << bit for bit in range(size)][:: 1 if bitorder == "little" else -1]
    words = (X.reshape(20, -1, size).astype(object) @ np.array(weights, object)).astype(f"u{dtype[1]}").view(dtype)
    same(to_host(Fingerprints.from_packed(xp.asarray(words), bitorder=bitorder).to_dense()), X)
    swapped = np.asfortranarray(words.astype(words.dtype.newbyteorder()))
    same(Fingerprints.from_packed(swapped, bitorder=bitorder).to_dense(), X)


@pytest.mark.parametrize("kind", ["morgan", "maccs"])
def test_from_rdkit(kind):
    fps = molecules(kind, 50)
    same(Fingerprints.from_rdkit(fps).to_dense(), [list(fp) for fp in fps])


def test_holds_its_own_copy():
    words = np.ones((2, 1), np.uint64)
    fingerprints = Fingerprints.from_packed(words)
    words[0] = 2
    assert gpusim.tanimoto(fingerprints[0], fingerprints[1]) == 1
    assert not fingerprints.words.flags.writeable


def test_pickles_without_what_it_prepared(kernels):
    fingerprints = Fingerprints.from_dense(X := random_bits(2, 50, 100), ids=range(50))
    size = len(pickle.dumps(fingerprints))
    gpusim.top_k(fingerprints, k=1)
    pickled = pickle.dumps(fingerprints)
    assert len(pickled) == size
    same(pickle.loads(pickled).to_dense(), X)
    assert pickle.loads(pickled).ids == list(range(50))


def test_moves_between_devices(xp):
    device = "cpu" if xp is np else "cuda"
    moved = Fingerprints.from_dense(X := random_bits(3, 3, 9), ids="abc").to(device)
    assert isinstance(moved.words, xp.ndarray)
    assert (moved.device, moved.ids) == (device, ["a", "b", "c"])
    same(moved.to("cpu").to_dense(), X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Fingerprints.from_dense([[0, 2]]), "only 0 and 1"),
        (lambda: Fingerprints.from_dense([[0, -1]]), "only 0 and 1"),
        (lambda: Fingerprints.from_dense([["0", "1"]]), "real numbers"),
        (lambda: Fingerprints.from_dense([0, 1]), "2-D"),
        (lambda: Fingerprints.from_dense([[0, 1]], ids=["a", "b"]), "2 entries for 1"),
        (lambda: Fingerprints.from_packed(np.uint8([[128]]), n_bits=7), "bits set past n_bits=7"),
        (lambda: Fingerprints.from_packed(np.uint8([[1, 1]]), n_bits=8), "bits set past n_bits=8"),
        (lambda: Fingerprints.from_packed(np.uint8([[1]]), n_bits=9), "holds 8 bits"),
        (lambda: Fingerprints.from_packed(np.ones((1, 1))), "must be integers"),
        (lambda: Fingerprints.from_packed([[1]]), "dtype says"),
        (lambda: Fingerprints.from_rdkit(molecules("morgan", 50) + molecules("maccs", 50)), "mixes widths"),
        (lambda: Fingerprints.from_rdkit([None]), r"fps\[0\] is a NoneType"),
        (lambda: Fingerprints(np.ones((1, 8), np.uint8), 8), "from_dense"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_concatenation(xp):
    X = random_bits(4, 5, 70)
    fingerprints = Fingerprints.from_dense(xp.asarray(X), ids="abcde")
    joined = Fingerprints.concatenate([fingerprints[3:], Fingerprints.from_rdkit([]), fingerprints[0].to("cpu")])
    same(to_host(joined.to_dense()), X[[3, 4, 0]])
    assert joined.ids == ["d", "e", "a"]
    assert gpusim.top_k(fingerprints, list(fingerprints), k=1).ids == gpusim.top_k(fingerprints, fingerprints, k=1).ids
    with pytest.raises(ValueError, match="mix widths"):
        Fingerprints.concatenate([fingerprints, Fingerprints.from_dense([[1]])])


def test_a_failed_molecule_is_named():
    with pytest.raises(TypeError, match=r"X\[0\] is a NoneType"):
        gpusim.pairwise_similarity([None, *molecules("morgan", 50)])
