"""The checks around a launch, and the fallback."""

import numpy as np
import pytest

import gpusim
from gpusim.accelerators.cuda.bits import ARRANGE
from gpusim.accelerators.cuda.counts import SKETCH
from gpusim.accelerators.cuda.labels import count_pairs
from gpusim.backend import to_host

from ..oracle import bit_matrix, random_bits, ranking

X = random_bits(0, 20, 300)
EXPECTED = bit_matrix(X, X, "tanimoto")


def arguments(gpu):
    arrays = {"words": gpu.ones((2, 1), np.uint64), "order": gpu.arange(2), "panels": gpu.empty(512, np.uint64)}
    arrays |= {name: gpu.ones(384, np.int32) for name in ("set_bits", "totals", "facts")}
    return arrays | {"n_words": 1, "n_rows": 2, "depth": 1, "n_padded": 128}


def test_arguments_are_checked(gpu):
    good = arguments(gpu)
    ARRANGE.launch_each(gpu, 512, **good)
    assert int(good["panels"].sum()) == 2
    for change, error, message in [
        ({"order": np.arange(2)}, TypeError, "order must be a CuPy array of int64"),
        ({"order": gpu.arange(2, dtype=np.int32)}, TypeError, "order must be a CuPy array of int64"),
        ({"order": gpu.arange(4)[::2]}, ValueError, "order must be C-contiguous"),
        ({"n_rows": 2.0}, TypeError, "n_rows must be an int"),
        ({"n_rows": 2**31}, OverflowError, "int32"),
        ({"rows": 2}, TypeError, "arrange takes"),
    ]:
        with pytest.raises(error, match=message):
            ARRANGE.launch_each(gpu, 512, **good | change)


def test_a_struct_is_checked_member_by_member(gpu):
    rows = {"indptr": gpu.arange(2), "keys": gpu.ones(1, np.uint64), "values": gpu.ones(1, np.uint32)}
    others = {"n_rows": 1, "log_bits": 8, "words": gpu.zeros(8, np.uint32)}
    SKETCH.launch_warps(gpu, 1, rows=rows, **others)
    assert np.bitwise_count(others["words"].get()).sum() == 1
    with pytest.raises(TypeError, match="keys must be a CuPy array of uint64"):
        SKETCH.launch_warps(gpu, 1, rows=rows | {"keys": gpu.ones(1)}, **others)
    with pytest.raises(TypeError, match=r"rows takes \['indptr', 'keys', 'values'\]"):
        SKETCH.launch_warps(gpu, 1, rows={}, **others)


def test_an_array_on_another_card_is_refused(gpu, second_card):
    good = arguments(gpu)
    with gpu.cuda.Device(second_card), pytest.raises(ValueError, match="words is on GPU 0"):
        ARRANGE.launch_each(gpu, 512, **good)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("return FORMULA;", "return FORMULA oops;", "cannot be compiled"),
        ("return FORMULA;", "return FORMULA / 2;", "wrong results"),
    ],
)
def test_broken_kernels_warn_once_and_fall_back(gpu, sabotage, old, new, reason):
    sabotage(old, new)
    on_card = gpu.asarray(X)
    with pytest.warns(RuntimeWarning, match=f"matrix kernel .*{reason}") as caught:
        scores = gpusim.pairwise_similarity(on_card)
    assert len(caught) == 1
    np.testing.assert_array_equal(to_host(scores), EXPECTED)
    np.testing.assert_array_equal(to_host(gpusim.top_k(on_card, k=3)[0]), ranking(EXPECTED, True)[:, :3])
    assert len(gpusim.threshold_search(on_card, on_card, threshold=0.5).indices) == (EXPECTED >= 0.5).sum()


def _listed(hits):
    return hits.indptr, hits.indices, hits.scores


REALS, COUNTS = np.random.default_rng(0).standard_normal((20, 9)), np.random.default_rng(0).poisson(0.5, (20, 30))
JOBS = {
    "top k": lambda rows: gpusim.top_k(rows, k=3),
    "threshold": lambda rows: _listed(gpusim.threshold_search(rows, threshold=0.2)),
    "top k of cosines": lambda rows: gpusim.top_k(rows, k=3, metric="cosine"),
    "matrix": lambda rows: [gpusim.pairwise_similarity(rows)],
    "histogram": gpusim.similarity_histogram,
    "paired": lambda rows: [gpusim.paired_similarity(rows[1:], rows[:-1])],
}


@pytest.mark.parametrize(
    ("old", "new", "kernel", "job", "rows"),
    [
        ("HALF_SCALE / radius", "HALF_SCALE / radius / 2", "search_halves", "top k", REALS),
        (
            "scores[at] = hit.score;\n        return",
            "scores[at] = 1;\n        return",
            "search_halves",
            "threshold",
            REALS,
        ),
        ("first_id + hit.id", "first_id", "search_halves", "top k", REALS),
        ("return {a * b, a * a,", "return {a * a, a * a,", "sum_pairs", "paired", REALS),
        ("score(total[0],", "score(total[1],", "score_pairs", "paired", REALS),
        ("(copies - 1)), 1u);", "(copies - 1)), 2u);", "histogram", "histogram", REALS),
        ("xy += min(a, b)", "xy += a", "search_bits", "top k", COUNTS),
        ("(Dot)min(a, y.values[at])", "a", "count_products", "matrix", COUNTS),
        (
            "score<double>(xy[column], xx,",
            "score<double>(xy[column], 2 * xx,",
            "search_sums",
            "top k of cosines",
            COUNTS,
        ),
        ("(double)min(p, q)", "p", "sum_counts", "paired", COUNTS),
    ],
    ids=lambda value: value if isinstance(value, str) and " = " not in value else "",
)
def test_each_kernel_checks_itself(gpu, sabotage, old, new, kernel, job, rows):
    rows = gpusim.Vectors(rows) if rows is REALS else gpusim.CountFingerprints.from_dense(rows)
    sabotage(old, new)
    with pytest.warns(RuntimeWarning, match=f"{kernel} kernel gives wrong results"):
        found = JOBS[job](rows.to("cuda"))
    for ours, expected in zip(found, JOBS[job](rows), strict=True):
        np.testing.assert_allclose(to_host(ours), expected, rtol=1e-14)


def test_a_broken_label_kernel_is_not_used(gpu, sabotage):
    sabotage("], 1u);", "], 2u);")
    with pytest.warns(RuntimeWarning, match="count_pairs kernel gives wrong results"):
        assert count_pairs(gpu.arange(3), gpu.arange(3), 0, 0, (3, 3)) is None


def test_under_test_every_fallback_fails(gpu, sabotage):
    sabotage("return FORMULA;", "return FORMULA / 2;")
    for _ in range(2):
        with pytest.raises(RuntimeWarning, match="falls back"):
            gpusim.pairwise_similarity(gpu.asarray(X))
