"""Similarity of one pair of vectors, and of all pairs."""

from .matrices import pairwise_distance, pairwise_similarity, pairwise_similarity_bit
from .paired import paired_similarity
from .pairs import continuous_dice, cosine, dice, modified_tanimoto, tanimoto
from .scaling import scaled_similarity_matrix

__all__ = [
    "continuous_dice",
    "cosine",
    "dice",
    "modified_tanimoto",
    "paired_similarity",
    "pairwise_distance",
    "pairwise_similarity",
    "pairwise_similarity_bit",
    "scaled_similarity_matrix",
    "tanimoto",
]
