"""Spark's `xxhash64` on Arrow arrays, bit for bit. Slots, samples, splits and arms all depend on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from stratagem.arrays import IntArray
from stratagem.sql.arrow_arrays import from_numpy, to_numpy
from stratagem.sql.types import LONG, DataType

type _HashArray = NDArray[np.uint64]

_SPARK_SEED = 42
_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5 = map(
    np.uint64,
    (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5),
)
_MIXING_STEPS = {8: (27, _PRIME_1, _PRIME_4), 4: (23, _PRIME_2, _PRIME_3), 1: (11, _PRIME_1, np.uint64(0))}
"""The rotation, factor and addend that follow a word of each width."""
_STRIPE_BYTES = 32
"""XXH64 uses another algorithm for inputs of at least this length."""
_MIN_VECTORIZED_ROW_COUNT = 1024
_MAX_LONG_DECIMAL_PRECISION = 18


def compute_xxhash64(*columns: pa.Array | pa.ChunkedArray) -> IntArray:
    """Return each row's hash. A column's hash seeds the next column's, and a null leaves it unchanged."""
    return compute_seeded_xxhash64(columns, len(columns[0]), _SPARK_SEED)


def hash_integers(integers: Sequence[tuple[int, DataType]]) -> int:
    """Return the unsigned hash of some typed integers, which is the seed for the columns that follow them."""
    seed = _SPARK_SEED
    for value, data_type in integers:
        seed = xxh64_intdigest(value.to_bytes(8 if data_type == LONG else 4, "little", signed=True), seed)
    return seed


def compute_seeded_xxhash64(
    columns: Sequence[pa.Array | pa.ChunkedArray], row_count: int, seed: int
) -> IntArray:
    """Return the hash of each of the `row_count` rows of `columns`, starting from the unsigned `seed`."""
    hashes = np.full(row_count, seed, np.uint64)
    for column in columns:
        hashes = _hash_column(
            column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column, hashes
        )
    return hashes.view(np.int64)


def _hash_column(values: pa.Array, seeds: _HashArray) -> _HashArray:
    if values.null_count == len(values):
        return seeds
    if values.null_count:
        is_valid = to_numpy(values.is_valid(), np.bool_)
        hashes = seeds.copy()
        hashes[is_valid] = _hash_column(values.drop_null(), seeds[is_valid])
        return hashes
    data_type = values.type
    if pa.types.is_dictionary(data_type):
        return _hash_column(values.dictionary_decode(), seeds)
    if pa.types.is_struct(data_type):
        for field_values in values.flatten():
            seeds = _hash_column(field_values, seeds)
        return seeds
    if pa.types.is_nested(data_type):
        return _hash_lists(values, seeds)
    if pa.types.is_decimal(data_type):
        return _hash_decimals(values, seeds)
    if pa.types.is_floating(data_type):
        numbers = to_numpy(values, np.dtype(f"f{data_type.byte_width}"))
        # Spark hashes -0.0 as 0.0, and every NaN alike.
        return _hash_words(np.where(np.isnan(numbers), np.nan, numbers + 0), seeds)
    if pa.types.is_boolean(data_type) or data_type in (pa.int8(), pa.int16()):
        return _hash_words(to_numpy(values.cast(pa.int32()), np.int32), seeds)
    if pa.types.is_integer(data_type) or pa.types.is_temporal(data_type):
        return _hash_words(to_numpy(values, np.dtype(f"i{data_type.byte_width}")), seeds)
    return _hash_bytes(values.cast(pa.large_binary()), seeds)


def _hash_words(words: NDArray[Any], seeds: _HashArray) -> _HashArray:
    """Return XXH64 of the 4 or 8 bytes of each of `words`."""
    hashes = seeds + (_PRIME_5 + np.uint64(words.itemsize))
    _mix_words(hashes, words.view(f"u{words.itemsize}"))
    return _finalize_hashes(hashes)


def _mix_words(hashes: _HashArray, words: NDArray[Any]) -> None:
    """Mix unsigned `words` of 8, 4 or 1 bytes into `hashes`, in place."""
    if words.itemsize == 8:
        mixed = _rotate_left(words * _PRIME_2, 31)
        mixed *= _PRIME_1
    else:
        mixed = words * (_PRIME_1 if words.itemsize == 4 else _PRIME_5)
    hashes ^= mixed
    bit_count, factor, addend = _MIXING_STEPS[words.itemsize]
    _rotate_left(hashes, bit_count)
    hashes *= factor
    hashes += addend


def _finalize_hashes(hashes: _HashArray) -> _HashArray:
    for shift, prime in ((33, _PRIME_2), (29, _PRIME_3)):
        hashes ^= hashes >> shift
        hashes *= prime
    hashes ^= hashes >> 32
    return hashes


def _hash_bytes(values: pa.Array, seeds: _HashArray) -> _HashArray:
    """Return XXH64 of each of `values`, a `large_binary` array."""
    if len(values) >= _MIN_VECTORIZED_ROW_COUNT:
        offsets = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, 8 * values.offset)
        lengths = np.diff(offsets)
        if 0 < lengths.max() < _STRIPE_BYTES:
            return _hash_short_bytes(values.buffers()[2], offsets[:-1], lengths, seeds)
    if (seeds != seeds[0]).any():
        digests = map(xxh64_intdigest, values.to_pylist(), seeds.tolist(), strict=True)
        return np.fromiter(digests, np.uint64, len(values))
    encoded, seed = values.dictionary_encode(), int(seeds[0])
    distinct_hashes = np.array(
        [xxh64_intdigest(value, seed) for value in encoded.dictionary.to_pylist()], np.uint64
    )
    return np.asarray(distinct_hashes[to_numpy(encoded.indices, np.int32)])


def _hash_short_bytes(data: pa.Buffer, starts: IntArray, lengths: IntArray, seeds: _HashArray) -> _HashArray:
    """Hash the values of each length together, which releases the GIL. All are shorter than `_STRIPE_BYTES`."""
    result = np.empty_like(seeds)
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        rows = np.flatnonzero(lengths == length)
        hashes, positions = seeds[rows] + (_PRIME_5 + np.uint64(length)), starts[rows]
        for width in [8] * (length // 8) + [4] * (length % 8 // 4) + [1] * (length % 4):
            # The elements overlap, so that element n is the word that starts at byte n.
            words = np.ndarray(data.size - width + 1, f"<u{width}", data, strides=1)
            _mix_words(hashes, words[positions])
            positions += width
        result[rows] = _finalize_hashes(hashes)
    return result


def _hash_decimals(values: pa.Array, seeds: _HashArray) -> _HashArray:
    words = to_numpy(values.cast(pa.decimal128(38, values.type.scale)), np.dtype("V16"))
    if values.type.precision <= _MAX_LONG_DECIMAL_PRECISION:
        return _hash_words(words.view(np.int64)[::2].copy(), seeds)
    # Spark hashes the bytes of Java's `BigInteger.toByteArray`.
    integers = (int.from_bytes(word, "little", signed=True) for word in words.tolist())
    encoded = (
        number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True) for number in integers
    )
    return np.fromiter(map(xxh64_intdigest, encoded, seeds.tolist(), strict=True), np.uint64, len(values))


def _hash_lists(values: pa.Array, seeds: _HashArray) -> _HashArray:
    lengths = to_numpy(pc.list_value_length(values).cast(pa.int64()), np.int64)
    elements, starts, hashes = values.flatten(), lengths.cumsum() - lengths, seeds.copy()
    for position in range(lengths.max()):
        rows = np.flatnonzero(lengths > position)
        hashes[rows] = _hash_column(elements.take(from_numpy(starts[rows] + position)), hashes[rows])
    return hashes


def _rotate_left(words: _HashArray, bit_count: int) -> _HashArray:
    """Rotate `words` in place, and return them."""
    high_bits = words >> 64 - bit_count
    words <<= bit_count
    words |= high_bits
    return words
