"""Conversions between Arrow and NumPy arrays that do not import pandas, as `pa.array` and `to_numpy` do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def from_numpy(values: NDArray[Any], is_null: NDArray[np.bool_] | None = None) -> pa.Array:
    """Return a one-dimensional array of numbers or Booleans as an Arrow array, with nulls where `is_null`."""
    validity = None if is_null is None else pa.py_buffer(np.packbits(~is_null, bitorder="little"))
    data = (
        np.packbits(values, bitorder="little") if values.dtype == np.bool_ else np.ascontiguousarray(values)
    )
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)]
    )


def from_texts(texts: Sequence[str]) -> pa.Array:
    """Return `texts` as an Arrow array of strings."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def to_numpy(values: pa.Array | pa.ChunkedArray, dtype: Any, fill_value: Any = None) -> NDArray[Any]:
    """Return fixed-width `values` as `dtype`, which has the same width. The result may be a view: do not modify it.

    A null becomes `fill_value`, or an arbitrary value if that is None.
    """
    if fill_value is not None and values.null_count:
        values = values.fill_null(from_numpy(np.array([fill_value], dtype)).view(values.type)[0])
    if not len(values):
        return np.empty(0, dtype)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.uint8())
    return np.frombuffer(values.buffers()[1], dtype, values.offset + len(values))[values.offset :]
