"""Packing, unpacking and counting bits on either array module.

A packed row is uint64 words in little-endian order: bit B is bit B % 64 of word B // 64. Spare bits are zero.
"""

from typing import Any

import numpy as np

from ..backend import Array, Namespace, card_chunk, flushes, namespace, to_host
from ..runtime.threads import spans

WORD_BITS = 64
# Elements handled at a time: on the host they fit the cache, and on a GPU CuPy's 32-bit indices.
HOST_CHUNK, DEVICE_CHUNK = 1 << 18, 1 << 27


def n_words(n_bits: int) -> int:
    return -(-n_bits // WORD_BITS)


def device_chunk(xp: Namespace, n_elements: int) -> int:
    """How many of so many elements to take at a time on a card, with room for a few float64 copies."""
    return card_chunk(xp, min(n_elements, DEVICE_CHUNK), 32)


def row_chunks(array: Array, width: int) -> list[slice]:
    """Spans of the array's rows, for work that makes `width` temporary elements for each."""
    chunk = HOST_CHUNK if namespace(array) is np else device_chunk(namespace(array), array.shape[0] * width)
    return spans(array.shape[0], chunk // max(width, 1))


def as_bits(values: Array) -> Array | None:
    """The values as a bool or uint8 array, or None unless all are 0 or 1."""
    if values.dtype.kind == "b":
        return values
    if values.dtype.kind in "iu" and values.dtype.isnative:
        unsigned = values.view(f"u{values.dtype.itemsize}")
        return None if values.size and unsigned.max() > 1 else unsigned.astype(np.uint8, copy=False)
    ones = values == 1
    # A GPU would find a subnormal float32 equal to 0, so there its bits are read, without the sign.
    zeros = values.view(np.int32) << 1 == 0 if flushes(values) else values == 0
    return ones if (ones | zeros).all() else None


def pack(dense: Array) -> Array | None:
    """The words of a 2-D array, or None if it holds anything but 0 and 1."""
    xp, (n_rows, n_bits) = namespace(dense), dense.shape
    if as_bits(to_host(dense[:1, :256])) is None:  # spares real vectors the allocation, and a card its launches
        return None
    words = xp.zeros((n_rows, n_words(n_bits)), np.uint64)
    n_bytes = -(-n_bits // 8)
    for rows in row_chunks(dense, n_bits) if n_bits else ():
        if (bits := as_bits(dense[rows])) is None:
            return None
        if n_bits % 8:  # CuPy packs flat arrays only, so each row must end on a byte
            padded = xp.zeros((len(bits), 8 * n_bytes), bool)
            padded[:, :n_bits] = bits
            bits = padded
        words.view(np.uint8)[rows, :n_bytes] = xp.packbits(bits.ravel(), bitorder="little").reshape(-1, n_bytes)
    return words


def pack_sparse(matrix: Any) -> np.ndarray:
    """The words of a canonical CSR matrix whose stored values are all 1."""
    words = np.zeros((matrix.shape[0], n_words(matrix.shape[1])), np.uint64)
    for rows in row_chunks(words, words.shape[1]):
        bounds = matrix.indptr[rows.start : rows.stop + 1]
        columns = matrix.indices[bounds[0] : bounds[-1]]
        row_starts = np.repeat(np.arange(rows.start, rows.stop) * words.shape[1], np.diff(bounds))
        np.add.at(words.ravel(), row_starts + (columns >> 6), np.uint64(1) << (columns & 63).astype(np.uint64))
    return words


def unpack(words: Array, n_bits: int) -> Array:
    """The first `n_bits` of each row, as uint8."""
    xp = namespace(words)
    if not words.size:
        return xp.zeros((len(words), n_bits), np.uint8)
    flat = xp.ascontiguousarray(words).view(np.uint8).ravel()
    return xp.unpackbits(flat, bitorder="little").reshape(len(words), -1)[:, :n_bits]


def count(words: Array) -> Array:
    """The number of set bits in each row, as int32."""
    xp = namespace(words)
    counts = xp.empty(len(words), np.int32)
    for rows in row_chunks(words, words.shape[1]):
        counts[rows] = xp.bitwise_count(words[rows]).sum(axis=1, dtype=np.int32)
    return counts
