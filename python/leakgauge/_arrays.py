"""Zero-copy conversion of arrays to lg_matrix and lg_batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._native import ffi

# In the order of lg_type.
_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
_TYPE_CODES = {
    np.dtype(byte_order + name): type_code
    for type_code, name in [*enumerate(_TYPES), (1, "b1")]
    for byte_order in "<>"
}


def convert_to_array(values: Any, name: str) -> NDArray[Any]:
    if type(values) is np.ndarray:
        array = values
    elif np.ma.is_masked(values):
        raise ValueError(
            f"{name}: {np.count_nonzero(values.mask)} values are masked; "
            "remove their rows, or pass array.filled(np.nan) to have them left out as invalid"
        )
    elif isinstance(values, bytes | bytearray):
        array = np.frombuffer(values, np.uint8)
    else:
        array = np.asarray(values.detach() if hasattr(values, "detach") else values)
    if array.dtype not in _TYPE_CODES:
        raise TypeError(f"{name}: expected real numbers, not {array.dtype}")
    if array.ndim > 3:
        raise ValueError(f"{name}: expected at most 3 dimensions, not the shape {array.shape}")
    return array


def reshape_to_2d(array: NDArray[Any], *, single_row: bool = False) -> NDArray[Any]:
    """Reshape 1-D to a column (a row if `single_row`), and 3-D to rows x (groups * columns)."""
    if array.ndim < 2:
        return array.reshape(1, -1) if single_row else array.reshape(-1, 1)
    if array.ndim == 2:
        return array
    return array.reshape(len(array), array.shape[1] * array.shape[2])


def get_matrix_fields(rows: NDArray[Any]) -> tuple[Any, ...]:
    """Return the fields of an lg_matrix that borrows a two-dimensional array."""
    return (
        ffi.from_buffer(rows) if rows.flags.c_contiguous else ffi.cast("void *", rows.ctypes.data),
        _TYPE_CODES[rows.dtype],
        *rows.shape,
        *rows.strides,
        not rows.dtype.isnative,
    )


def get_dtype(type_code: int) -> np.dtype[Any]:
    return np.dtype(_TYPES[type_code])


def copy_matrix(matrix: Any, row_count: int) -> NDArray[Any]:
    """Copy a packed lg_matrix. A single row, as of a fixed key, is repeated."""
    dtype = get_dtype(matrix.type)
    values = ffi.buffer(matrix.data, matrix.rows * matrix.columns * dtype.itemsize)
    rows = np.frombuffer(values, dtype).reshape(-1, matrix.columns)
    return np.broadcast_to(rows, (row_count, matrix.columns)).copy()


def create_batch(traces: Any, metadata: dict[str, Any]) -> tuple[Any, list[NDArray[Any]]]:
    """Return an lg_batch and the arrays that it borrows."""
    traces = convert_to_array(traces, "traces")
    if traces.ndim > 2:
        raise ValueError(f"traces: expected traces x samples, not {traces.shape}")
    arrays = {"traces": traces}
    for name, values in metadata.items():
        if values is not None:
            if name not in ("labels", "plaintext", "ciphertext", "key"):
                raise TypeError(
                    f"unknown batch field {name}; expected labels, plaintext, ciphertext or key"
                )
            arrays[name] = convert_to_array(values, name)
    is_single_trace = traces.ndim < 2
    if is_single_trace and 1 < traces.size == len(np.atleast_1d(arrays.get("labels", 0))):
        raise ValueError(
            f"traces and labels both have length {traces.size}, which is ambiguous: pass "
            "traces.reshape(-1, 1) for traces of one sample, or one row of each for one trace"
        )
    batch, borrowed = ffi.new("lg_batch *"), []
    for name, array in arrays.items():
        borrowed.append(reshape_to_2d(array, single_row=is_single_trace or name == "key"))
        setattr(batch, name, get_matrix_fields(borrowed[-1]))
    return batch, borrowed
