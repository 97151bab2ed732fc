"""Expected values from outside gpusim: the published formulas in exact fractions, and RDKit's molecules."""

import math
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np

from gpusim import Tversky

REAL_METRICS = ["tanimoto", "dice", "cosine"]
BIT_METRICS = [*REAL_METRICS, "modified_tanimoto", Tversky(0.75, 0.25)]


def _quotient(numerator, denominator, empty=0):
    return Fraction(numerator) / denominator if denominator else Fraction(empty)


def exact_score(a, b, metric):
    """The score of two vectors, in fractions until the last step."""
    a, b = ([Fraction(value) for value in np.asarray(vector).tolist()] for vector in (a, b))
    xy, xx, yy = (sum(p * q for p, q in zip(u, v, strict=True)) for u, v in ((a, b), (a, a), (b, b)))
    if metric == "cosine":
        return math.sqrt(_quotient(xy * xy, xx * yy)) * (-1 if xy < 0 else 1)
    if metric == "dice":
        return float(_quotient(2 * xy, xx + yy))
    if metric == "tanimoto":
        return float(_quotient(xy, xx + yy - xy))
    if metric == "continuous_dice":
        overlap = sum(p for p, q in zip(a, b, strict=True) if q)
        return float(2 * xy / (xy / overlap * sum(a) + sum(b))) if overlap else 0.0
    if metric == "modified_tanimoto":
        n, n00 = len(a), sum(not p and not q for p, q in zip(a, b, strict=True))
        p = (xx + yy) / (2 * n)
        return float((2 - p) / 3 * _quotient(xy, n - n00, 1) + (1 + p) / 3 * _quotient(n00, n - xy, 1))
    return float(_quotient(xy, xy + Fraction(metric.alpha) * (xx - xy) + Fraction(metric.beta) * (yy - xy)))


def exact_matrix(X, Y, metric):
    return np.array([[exact_score(a, b, metric) for b in Y] for a in X]).reshape(len(X), len(Y))


def bit_matrix(X, Y, metric):
    """Bit scores as the manual defines them: integer counts, then the formula in float64."""
    X, Y = np.asarray(X, np.float64), np.asarray(Y, np.float64)
    n11, n10, n01, n00 = (a @ b.T for a in (X, 1 - X) for b in (Y, 1 - Y))

    def divide(a, b, empty=0.0):
        return np.divide(a, b, out=np.full(a.shape, empty), where=b != 0)

    if metric == "cosine":
        return divide(n11, np.sqrt((n11 + n10) * (n11 + n01)))
    if metric == "dice":
        return divide(2 * n11, 2 * n11 + n10 + n01)
    if metric == "tanimoto":
        return divide(n11, n11 + n10 + n01)
    if metric == "modified_tanimoto":
        n = X.shape[1]
        p = (2 * n11 + n10 + n01) / (2 * n)
        return (2 - p) / 3 * divide(n11, n - n00, 1.0) + (1 + p) / 3 * divide(n00, n - n11, 1.0)
    return divide(n11, n11 + metric.alpha * n10 + metric.beta * n01)


def bit_distances(X, Y=None):
    """Tanimoto distances, each a fraction rounded once."""
    X, Y = (np.asarray(rows, np.float64) for rows in (X, X if Y is None else Y))
    differing = X @ (1 - Y).T + (1 - X) @ Y.T
    either = differing + X @ Y.T
    return np.divide(differing, either, out=np.ones_like(either), where=either != 0)


def ranking(scores, is_self=False):
    """Each row's columns, best first with ties to the lower one, less its own if `is_self`."""
    if is_self:
        scores = np.where(np.eye(len(scores), dtype=bool), -np.inf, scores)
    return np.argsort(-scores, axis=1, kind="stable")[:, : scores.shape[1] - is_self]


def random_bits(seed, n_rows, n_bits):
    """Families of near-copies at every density, with duplicates, empty rows and full rows."""
    random = np.random.default_rng(seed)
    parents = (
        random.random((12, n_bits)) < np.array([0, 1, 0.02, 0.02, 0.05, 0.1, 0.3, 0.49, 0.51, 0.7, 0.9, 0.98])[:, None]
    )
    flips = random.random((n_rows, n_bits)) < random.choice([0, 0.003, 0.02, 0.1], (n_rows, 1))
    return (parents[random.integers(12, size=n_rows)] ^ flips).astype(np.uint8)


@cache
def molecules(kind, count):
    """RDKit bit vectors of the first of the NCI molecules that ship with RDKit."""
    from rdkit import Chem, RDConfig
    from rdkit.Chem import MACCSkeys
    from rdkit.Chem import rdFingerprintGenerator as generators

    make = {
        "morgan": generators.GetMorganGenerator(radius=2, fpSize=2048).GetFingerprint,
        "path": generators.GetRDKitFPGenerator().GetFingerprint,
        "maccs": MACCSkeys.GenMACCSKeys,
        "counts": generators.GetMorganGenerator(radius=2).GetSparseCountFingerprint,
        "unfolded": generators.GetMorganGenerator(radius=2).GetSparseFingerprint,
    }[kind]
    lines = (Path(RDConfig.RDDataDir) / "NCI/first_5K.smi").read_text().splitlines()[:count]
    return [make(molecule) for line in lines if (molecule := Chem.MolFromSmiles(line.split()[0]))]
