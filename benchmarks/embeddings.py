"""Searches of real vectors as they come: sentence embeddings, SOAP descriptors, and sparse rows."""

import re
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import sparse

import gpusim

from . import peers
from .datasets import CACHE
from .harness import Options, Row, race

N_QUERIES, N_ROWS, K = 2000, 27_000, 10
MODEL = "Xenova/all-MiniLM-L6-v2"


@cache
def _texts() -> list[str]:
    """Short sentences that every installation has: the comments and docstrings of Python's own library."""
    files = (file for file in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in file.parts)
    sentence = re.compile(r'(?:"""|# )([A-Z][a-z]+(?: [^ \n]+){3,12})')
    texts = sorted({text for file in files for text in sentence.findall(file.read_text(errors="ignore"))})
    return [texts[at] for at in np.random.default_rng(0).permutation(len(texts))[:N_ROWS]]


def _minilm() -> Iterator[np.ndarray]:
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    model = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    for start in range(0, len(_texts()), 64):
        ids = np.array([text.ids for text in tokenizer.encode_batch(_texts()[start : start + 64])])
        mask = np.sign(ids)
        states = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        yield (states * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)


def _soap() -> Iterator[np.ndarray]:
    """Of each atom in shaken crystals of silicon. Their median cosine is 0.9999."""
    from ase.build import bulk
    from dscribe.descriptors import SOAP

    random, soap = np.random.default_rng(0), SOAP(species=["Si"], r_cut=5.0, n_max=8, l_max=8, periodic=True)
    for seed in range(-(-N_ROWS // 64)):
        crystal = bulk("Si", "diamond", a=5.43, cubic=True).repeat(2)
        crystal.set_cell(crystal.cell * random.normal(1, 0.005), scale_atoms=True)
        crystal.rattle(random.uniform(0.02, 0.12), seed=seed)
        yield soap.create(crystal)


def _kept(make: Callable[[], Iterator[np.ndarray]]) -> np.ndarray:
    """The rows as float32, shuffled, and kept between runs."""
    if not (file := CACHE / f"{make.__name__.strip('_')}.npy").exists():
        CACHE.mkdir(exist_ok=True)
        np.save(file, np.random.default_rng(0).permutation(np.concatenate(list(make()), dtype=np.float32)))
    return np.load(file)


def _search(rows: np.ndarray, metric: str = "cosine", k: int = K) -> Callable[[], gpusim.TopK]:
    return partial(gpusim.top_k, rows[:N_QUERIES], rows[N_QUERIES:], k=k, metric=metric)


def _job(rows: np.ndarray, metric: str, name: str, k: int = K) -> str:
    return f"top {k} {metric}, {N_QUERIES:,} × {(rows.shape[0] - N_QUERIES) / 1000:.0f}k {name}"


def _is_right(rows: np.ndarray, metric: str, found: gpusim.TopK, _: object) -> bool:
    from scipy.spatial.distance import cdist

    x, y = rows[:8].astype(np.float64), rows[N_QUERIES:].astype(np.float64)
    order = (-x @ y.T if metric == "dot" else cdist(x, y, metric)).argsort(axis=1, kind="stable")
    return (found.indices[:8] == order[:, :K]).mean() > 0.9  # equal rows may round apart there


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _one_query(rows: np.ndarray, name: str) -> Row:
    """The faster of FAISS and NumPy is the peer. Neither is exact on crowded rows."""
    import faiss

    faiss.omp_set_num_threads(peers.THREADS)
    query, library = _unit(rows[:1]), _unit(rows[N_QUERIES:])
    (index := faiss.IndexFlatIP(rows.shape[1])).add(library)
    ours = partial(gpusim.top_k, rows[:1], gpusim.Vectors(rows[N_QUERIES:]).prepare("cosine"), k=K, metric="cosine")
    others = {
        "FAISS flat": lambda: index.search(query, K)[0][0],
        "NumPy, given unit vectors": lambda: -np.sort(np.partition(library @ -query[0], K)[:K]),
    }
    job = f"one cosine query in {len(library) / 1000:.0f}k {name}, prepared"
    races = [
        race(job, ours, peer, theirs, lambda a, b: np.allclose(a[1][0], b, atol=1e-5), 2)
        for peer, theirs in others.items()
    ]
    return min(races, key=lambda row: row.theirs)


def sentences(options: Options) -> Iterator[Row]:
    from .search import against_faiss_cosine

    rows = _kept(_minilm)
    job, cosine, out = _job(rows, "cosine", "MiniLM"), _search(rows), np.empty((N_QUERIES, len(rows) - N_QUERIES), "f4")
    product = partial(np.matmul, rows[:N_QUERIES], rows[N_QUERIES:].T, out=out)
    target = 2 if "avx512_vnni" in Path("/proc/cpuinfo").read_text() else 1
    yield race(job, cosine, "the bare float32 product", product, partial(_is_right, rows, "cosine"), target)
    yield against_faiss_cosine(job, rows[:N_QUERIES], rows[N_QUERIES:])
    for metric in "euclidean", "dot":
        check = partial(_is_right, rows, metric)
        yield race(_job(rows, metric, "MiniLM"), _search(rows, metric), "our cosine", cosine, check, 1 / 1.2)


def crowded_rows(options: Options) -> Iterator[Row]:
    soap, embedded = _kept(_soap), _kept(_minilm)
    outlying = embedded.copy()
    outlying[:, [3, 77, 200]] *= 50
    for name, rows, peer, plain in (
        ("SOAP", soap, "our time on centred rows", soap - soap.mean(axis=0)),
        ("MiniLM with 3 features 50 times as large", outlying, "our time without those", embedded),
    ):
        check = partial(_is_right, rows, "cosine")
        yield race(_job(rows, "cosine", name), _search(rows), peer, _search(plain), check, 1 / 1.3)
        yield _one_query(rows, name)


def _log_counts() -> sparse.csr_array:
    """Like single-cell data: 20 types of cell, and genes whose rates differ widely. It is 9% full."""
    random = np.random.default_rng(0)
    rates = np.exp(random.normal(-3.8, 1.9, 4000) + random.normal(0, 0.7, (20, 4000)))
    parts = (sparse.csr_array(random.poisson(rates[random.integers(20, size=3000)])) for _ in range(N_ROWS // 3000))
    return sparse.vstack(list(parts), "csr", np.float32).log1p()


def _tf_idf() -> sparse.csr_array:
    from sklearn.feature_extraction.text import TfidfVectorizer

    documents = np.random.default_rng(0).choice(_texts(), (N_ROWS, 8))
    return sparse.csr_array(TfidfVectorizer().fit_transform(map(" ".join, documents)))


def sparse_rows(options: Options) -> Iterator[Row]:
    from sklearn.neighbors import NearestNeighbors

    for name, rows in ("sparse log-counts", _log_counts()), ("TF-IDF", _tf_idf()):
        model = NearestNeighbors(n_neighbors=15, metric="cosine", n_jobs=peers.THREADS).fit(rows[N_QUERIES:])
        yield race(
            _job(rows, "cosine", name, 15),
            _search(rows, k=15),
            "scikit-learn",
            partial(model.kneighbors, rows[:N_QUERIES]),
            lambda ours, theirs: np.allclose(ours.scores, 1 - theirs[0], atol=1e-5),
            3,
        )


GROUPS = [sentences, crowded_rows, sparse_rows]
