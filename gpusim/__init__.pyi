# The public names. Type checkers and editors read this file, and so does __init__.py, to import each on first use.

from . import io as io
from .clusterings import (
    Comparison,
    FowlkesMallowsCurve,
    Instances,
    Matching,
    PairCounts,
    Table,
    compare_clusterings,
    confmat,
    fowles_mallows_index,
    fowlkes_mallows_curve,
    fowlkes_mallows_index,
    norm_confmat,
    pairwise_agreement,
)
from .fingerprints import CountFingerprints, Fingerprints
from .fingerprints.molecules import fingerprint_molecules
from .io import load, read_fps, read_sdf, read_smiles, write_fps
from .metrics import Metric, Tversky
from .neighbors import (
    ButinaClusters,
    Neighbors,
    Split,
    TopK,
    butina,
    components,
    leader,
    maxmin,
    split,
    threshold_search,
    top_k,
)
from .paired import continuous_dice, cosine, dice, modified_tanimoto, paired_similarity, tanimoto
from .reductions import medoids, silhouette, similarity_histogram, similarity_operator
from .rows import Vectors
from .runtime.threads import get_num_threads, set_num_threads
from .similarity import pairwise_distance, pairwise_similarity, pairwise_similarity_bit, scaled_similarity_matrix

__version__: str

__all__ = [
    "ButinaClusters",
    "Comparison",
    "CountFingerprints",
    "Fingerprints",
    "FowlkesMallowsCurve",
    "Instances",
    "Matching",
    "Metric",
    "Neighbors",
    "PairCounts",
    "Split",
    "Table",
    "TopK",
    "Tversky",
    "Vectors",
    "butina",
    "compare_clusterings",
    "components",
    "confmat",
    "continuous_dice",
    "cosine",
    "dice",
    "fingerprint_molecules",
    "fowles_mallows_index",
    "fowlkes_mallows_curve",
    "fowlkes_mallows_index",
    "get_num_threads",
    "leader",
    "load",
    "maxmin",
    "medoids",
    "modified_tanimoto",
    "norm_confmat",
    "paired_similarity",
    "pairwise_agreement",
    "pairwise_distance",
    "pairwise_similarity",
    "pairwise_similarity_bit",
    "read_fps",
    "read_sdf",
    "read_smiles",
    "scaled_similarity_matrix",
    "set_num_threads",
    "silhouette",
    "similarity_histogram",
    "similarity_operator",
    "split",
    "tanimoto",
    "threshold_search",
    "top_k",
    "write_fps",
]
