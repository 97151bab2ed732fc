"""`Metric(formula)`, against RDKit, Selector and brute force."""

import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import gpusim
from gpusim import Metric, pairwise_similarity, threshold_search, top_k
from gpusim.backend import to_host
from gpusim.symbolic import fold

from .neighbors.test_pickers import plain_leader, plain_maxmin
from .neighbors.test_search import check_neighbors, check_top_k
from .oracle import molecules, random_bits

same = np.testing.assert_array_equal

# The manual's one-liners, as (the peer's name, the formula).
PAGE = (Path(__file__).parent.parent / "docs/formulas.md").read_text()
LISTED = re.findall(r"^\| [^|]+ \| `([^`…]+)` \| (\w*) \| (\w*) \|$", PAGE, re.M)
IN_RDKIT = {name: text for text, name, _ in LISTED if name}
IN_SELECTOR = {name: text for text, _, name in LISTED if name}


def listed(text):
    return Metric(eval(f"lambda xy, xx, yy, n: {text}", {"np": np}))


def brute_force(formula, X, Y):
    """The function itself, on NumPy's arrays. These formulas never divide by 0."""
    X, Y = np.asarray(X, float), np.asarray(Y, float)
    return formula(X @ Y.T, (X * X).sum(axis=1)[:, None], (Y * Y).sum(axis=1), X.shape[1])


AWKWARD = {
    "peaked": lambda xy, xx, yy, n: 7 / (1 + (xy - 9) ** 2) - abs(xx - yy) / 64,
    "asymmetric": lambda xy, xx, yy, n: np.sqrt(np.maximum(yy - 2 * xy, 0)) - np.minimum(xx, 3 * xy) / (1 + xx),
    "negative": lambda xy, xx, yy, n: -(xx + yy - 2 * xy) - 5,
}


def test_the_manual_lists_all_of_rdkits_and_selectors():
    from rdkit import DataStructs

    assert {f"Bulk{name}Similarity" for name in (*IN_RDKIT, "Tversky")} == {
        name for name in dir(DataStructs) if name.startswith("Bulk")
    }
    assert len(IN_SELECTOR) == 13


@pytest.mark.parametrize("name", IN_RDKIT)
def test_equals_rdkit(name):
    from rdkit import DataStructs

    fps = molecules("maccs", 80)
    expected = [getattr(DataStructs, f"Bulk{name}Similarity")(fp, fps) for fp in fps]
    np.testing.assert_allclose(pairwise_similarity(fps, metric=listed(IN_RDKIT[name])), expected, atol=4e-16, rtol=0)


@pytest.mark.parametrize("name", IN_SELECTOR)
def test_equals_selector(name):
    from selector.measures.similarity import similarity_index

    X = (np.random.default_rng(0).random((12, 40)) < np.linspace(0.2, 0.8, 12)[:, None]).astype(np.int64)
    expected, metric = [[similarity_index(a, b, name) for b in X] for a in X], listed(IN_SELECTOR[name])
    np.testing.assert_allclose(pairwise_similarity(X, metric=metric), expected, atol=4e-16, rtol=0)
    assert metric.symmetric


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_formulas_equal_brute_force(engine, name):
    X, metric = random_bits(0, 1100 if engine is np else 200, 90), Metric(AWKWARD[name])
    scores, given = brute_force(AWKWARD[name], X, X), engine.asarray(X)
    check_top_k(top_k(given[:40], given, k=5, metric=metric), scores[:40], 5)
    check_top_k(top_k(given, k=2, metric=metric), scores, 2, is_self=True)
    threshold = np.quantile(scores, 0.97, method="lower")
    check_neighbors(threshold_search(given, threshold=threshold, metric=metric), scores, threshold, is_self=True)
    if name == "peaked":
        same(to_host(pairwise_similarity(given, metric=metric)), scores)


def test_picks_and_clusters_with_negative_scores(engine):
    from rdkit.ML.Cluster import Butina

    X, metric = random_bits(1, 300, 40), Metric(AWKWARD["negative"])
    scores, given = brute_force(AWKWARD["negative"], X, X), engine.asarray(X)
    assert to_host(gpusim.maxmin(given, k=60, first=3, metric=metric)).tolist() == plain_maxmin(scores, [3])[:60]
    assert to_host(gpusim.leader(given, threshold=-8, metric=metric)).tolist() == plain_leader(scores, -8)
    expected = Butina.ClusterData(-scores[np.tril_indices(300, -1)], 300, 8, isDistData=True)
    groups = gpusim.butina(given, threshold=-8, metric=metric).groups
    assert tuple(tuple(group.tolist()) for group in groups) == expected


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_inner_products_of_real_vectors(engine, size):
    random = np.random.default_rng(2)
    X = (random.normal(size=(30, 7)) * size).astype(np.float32)[random.integers(30, size=60)]
    scores = np.array([[math.fsum(a.astype(float) * b) for b in X] for a in X])
    metric, given, tolerance = Metric(lambda xy, xx, yy, n: xy), engine.asarray(X), 2e-6 * size**2
    check_top_k(top_k(given, k=4, metric=metric), scores, 4, True, tolerance)
    check_neighbors(threshold_search(given, threshold=size**2, metric=metric), scores, size**2, True, tolerance)
    found = pairwise_similarity(given, metric=metric, dtype=float)
    np.testing.assert_allclose(to_host(found), scores, atol=1e-14 * size**2)
    with pytest.raises(ValueError, match="norms are 0 or from 1e-70 to 1e70"):
        pairwise_similarity(engine.asarray([[1e-200, 0]]), metric=metric)


def test_only_zero_over_zero_is_forgiven(engine):
    metric = Metric(lambda xy, xx, yy, n: -xy / (xx + yy - 2 * xy))  # infinite for equal rows, unless they are empty
    X = np.tri(40, 45, -1, dtype=bool)[[0, *range(40)]]
    given = engine.asarray(X)
    assert to_host(top_k(given, k=1, metric=metric).scores)[:2].tolist() == [[0], [0]]
    assert to_host(pairwise_similarity(given[3:4], given[[2, 4]], metric=metric)).tolist() == [[-1, -2]]
    for call in (
        lambda: pairwise_similarity(given, metric=metric),
        lambda: top_k(given, given, k=1, metric=metric),
        lambda: threshold_search(given, given, threshold=5, metric=metric),
    ):
        with pytest.raises(ValueError, match="infinite or NaN score"):
            call()


@pytest.mark.parametrize("sign", [1, -1])
def test_scores_past_float32_are_refused(sign):
    with pytest.raises(ValueError, match="infinite or NaN score"):
        pairwise_similarity(np.tri(3), metric=Metric(lambda xy, xx, yy, n: sign * 1e39 * xy), dtype="f4")


def test_logarithms_run_on_every_engine(engine):
    def formula(xy, xx, yy, n):
        return np.log(1 + xy) - np.arcsin(yy / n)

    X = random_bits(3, 50, 30)
    found = top_k(engine.asarray(X), k=3, metric=Metric(formula))
    expected = brute_force(formula, X, X) - 99 * np.eye(50)
    np.testing.assert_allclose(to_host(found.scores), -np.sort(-expected)[:, :3], atol=1e-14)


def random_formula(random, depth=4):
    if not depth or random.random() < 0.15:
        return str(random.choice(["xy", "xy", "xx", "yy", "n", "2", "0.3", "(-1.5)", "(xx + yy)", "(xx * yy)"]))
    shapes = ["({} + {})", "({} - {})", "({} * {})", "q({}, {})", "np.minimum({}, {})", "np.maximum({}, {})"]
    shapes += ["np.sqrt(1. * {})", "abs({})", "({}) ** 2", "(-{})"]
    return random.choice(shapes).format(random_formula(random, depth - 1), random_formula(random, depth - 1))


@pytest.mark.parametrize("seed", range(3))
@np.errstate(all="ignore")
def test_random_formulas_keep_their_values_bounds_and_symmetry(seed):
    random, n_symmetric, n_bounded = np.random.default_rng(seed), 0, 0
    xy, xx, yy = np.ogrid[:8.0, :8.0, :8.0]
    possible = xy <= np.minimum(xx, yy)
    for _ in range(150):
        text = f"lambda xy, xx, yy, n: xy * yy * xx / 64 + {random_formula(random)}"
        metric = Metric(eval(text, {"np": np, "q": np.divide}))
        plain = eval(text, {"np": np, "q": lambda a, b: np.where((a == 0) & (b == 0), 0, np.divide(a, b))})
        scores, expected = (np.broadcast_to(f(xy, xx, yy, 9.0), possible.shape) for f in (metric, plain))
        finite = np.isfinite(expected) & np.isfinite(expected.swapaxes(1, 2))
        np.testing.assert_allclose(scores[finite], expected[finite], rtol=1e-9, atol=1e-9, err_msg=text)
        if metric.symmetric:
            same(scores, scores.swapaxes(1, 2), text)
        n_symmetric += metric.symmetric
        count, size, (fewest, most) = random.integers(8), random.integers(8), np.sort(random.integers(8, size=2))
        arguments = np.array([count, size, fewest, most, 9], float)
        rules = {name: getattr(np, name, None) for name, *_ in metric.ceiling}
        ceiling = fold(metric.ceiling, rules | {"number": float, "argument": arguments.__getitem__})
        box = np.s_[: count + 1, size, fewest : most + 1]
        assert not (scores[box][possible[box]] > ceiling).any(), text
        if metric.stays_finite(np.array([size], float), float(fewest), float(most), 9.0):
            assert np.isfinite(scores[:, size, fewest : most + 1][possible[:, size, fewest : most + 1]]).all(), text
        n_bounded += bool(np.isfinite(ceiling))
    assert 20 < n_symmetric < 130
    assert n_bounded > 80


@pytest.mark.parametrize(
    "formula",
    [
        lambda xy, xx, yy, n: xy / (xy + 0.3 * (xx - xy) + 0.3 * (yy - xy)),
        lambda xy, xx, yy, n: xy / xx / yy,
        lambda xy, xx, yy, n: (xy * n - xx * yy) / np.sqrt(xx * (n - xx) * yy * (n - yy) + 1),
    ],
)
def test_symmetry_is_found_however_it_is_written(formula):
    X, metric = random_bits(4, 60, 50), Metric(formula)
    scores = pairwise_similarity(X, X.copy(), metric=metric)
    same(scores, scores.T)
    threshold = float(np.median(scores))  # a set against itself is searched in one triangle
    found = threshold_search(X, threshold=threshold, metric=metric).to_scipy().toarray()
    same(found, scores * (scores >= threshold) * ~np.eye(60, dtype=bool))


def test_symmetry_on_a_sample_is_no_proof():
    metric = Metric(lambda xy, xx, yy, n: xy + np.maximum(xx - 1000, 0))
    with pytest.raises(ValueError, match="butina needs a symmetric metric"):
        gpusim.butina(np.eye(3), threshold=1, metric=metric)


def test_a_lambda_survives_pickling():
    neighbors = threshold_search(np.tri(4), threshold=2, metric=Metric(lambda xy, xx, yy, n: xy))
    copy = pickle.loads(pickle.dumps(neighbors))
    assert gpusim.butina(copy, threshold=3, metric=Metric(lambda a, b, c, d: a)).labels.tolist() == [2, 1, 0, 0]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda xy, xx, yy, n: xy if xx else 0, "must not compare"),
        (lambda xy, xx, yy, n: xy / max(xx, yy), "must not compare"),
        (lambda xy, xx, yy, n: xy * (xx == yy), "must not compare"),
        (lambda xy, xx, yy, n: np.where(xx, xy, yy), "must not compare"),
        (lambda xy, xx, yy, n: math.sqrt(xy), "cannot use `math`"),
        (lambda xy, xx, yy, n: np.exp(xy), "cannot use exp"),
        (lambda xy, xx, yy, n: xy // 2, "cannot use floor_divide"),
        (lambda xy, xx, yy, n: 2**xy, "powers must be fixed"),
        (lambda xy, xx, yy, n: xy**0.3, "powers must be fixed"),
        (lambda xy, xx, yy, n: None, "single real numbers, not None"),
        (lambda xy, xx, yy, n: 1 / n, "must depend on"),
        (lambda a, b: a, r"function of \(xy, xx, yy, n\)"),
        ("tanimoto", r"function of \(xy, xx, yy, n\)"),
    ],
)
def test_what_a_formula_may_not_do(formula, message):
    with pytest.raises(TypeError, match=message):
        Metric(formula)
