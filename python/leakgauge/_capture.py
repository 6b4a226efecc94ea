"""Lazy access to the traces and metadata of a capture."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._aliases import Source
from ._arrays import copy_matrix, get_dtype
from ._calls import Context, call_checked, create_handle
from ._job import Job
from ._native import ffi, lib
from ._signatures import bind_command

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _options

_METADATA_FIELDS = {
    "labels": "label",
    "plaintext": "plaintext",
    "ciphertext": "ciphertext",
    "key": "key",
}
_BYTES_PER_READ = 1 << 25


class CaptureArray:
    """The traces or one kind of metadata of a capture. Indexing reads the selected rows."""

    ndim = 2

    def __init__(self, capture: Capture, field: str, width: int) -> None:
        self._capture, self._field = capture, field
        self.shape = (len(capture), width)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values, after preprocessing."""
        return self._read_rows(0, 1).dtype

    def _read_rows(self, first: int, count: int) -> NDArray[Any]:
        return self._capture._read_batch(first, count, [self._field])[self._field]

    def __getitem__(self, index: Any) -> Any:
        rows, *columns = index if isinstance(index, tuple) else (index,)
        if isinstance(rows, int | np.integer):
            row = range(len(self))[operator.index(rows)]
            return self._read_rows(row, 1)[(0, *columns)]
        if isinstance(rows, slice):
            indices = np.arange(*rows.indices(len(self)))
            if indices.size and rows.step in (None, 1) and not columns:
                return self._read_rows(indices[0], indices.size)
        else:
            indices = np.arange(len(self))[rows]
        distinct, order = np.unique(indices, return_inverse=True)
        block_numbers = distinct // self._capture._rows_per_read
        parts = []
        for block in np.split(distinct, np.flatnonzero(np.diff(block_numbers)) + 1):
            first, count = (block[0], block[-1] - block[0] + 1) if block.size else (0, 1)
            parts.append(self._read_rows(first, count)[block - first][(slice(None), *columns)])
        values = np.concatenate(parts)
        return values if np.array_equal(distinct, indices) else values[order]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a capture cannot be converted to an array without a copy")
        return np.asarray(self._read_rows(0, len(self)), dtype)


class Capture:
    """A capture that `open_capture` opened. Metadata that it lacks are None."""

    def __init__(self, job: Job, context: Context) -> None:
        self._lock, self._context = threading.Lock(), context
        dimensions = ffi.new("lg_capture_dimensions *")
        with context as handle:
            capture = create_handle(lib.lg_job_open_traces, "lg_capture", job.handle, handle)
            # The destructor keeps alive what the capture borrows.
            ffi.gc(capture, None)
            self._handle = ffi.gc(
                capture, lambda pointer, _=(job, context): lib.lg_capture_destroy(pointer)
            )
            call_checked(lib.lg_capture_get_dimensions, self._handle, dimensions)
        self._trace_count: int = dimensions.trace_count
        self._dtype = get_dtype(dimensions.type)
        self._rows_per_read = max(
            1, _BYTES_PER_READ // max(1, dimensions.sample_count * self._dtype.itemsize)
        )
        self.first_sample: int = dimensions.first_sample
        self.sample_step: int = dimensions.sample_step
        self._widths = {"traces": dimensions.sample_count} | {
            field: width
            for field, name in _METADATA_FIELDS.items()
            if (width := getattr(dimensions, f"{name}_width"))
        }

    def __len__(self) -> int:
        return self._trace_count

    def _get_array(self, field: str) -> CaptureArray | None:
        return CaptureArray(self, field, self._widths[field]) if field in self._widths else None

    @property
    def traces(self) -> CaptureArray:
        """Traces x samples."""
        return CaptureArray(self, "traces", self._widths["traces"])

    @property
    def labels(self) -> CaptureArray | None:
        """Traces x label variables."""
        return self._get_array("labels")

    @property
    def plaintext(self) -> CaptureArray | None:
        """Traces x bytes."""
        return self._get_array("plaintext")

    @property
    def ciphertext(self) -> CaptureArray | None:
        """Traces x bytes."""
        return self._get_array("ciphertext")

    @property
    def key(self) -> CaptureArray | None:
        """Traces x bytes, also for a fixed key."""
        return self._get_array("key")

    def _read_batch(self, first: int, count: int, fields: list[str]) -> dict[str, NDArray[Any]]:
        rows = first, min(count, len(self) - first)
        arrays, batch = {}, ffi.new("lg_batch *")
        with self._lock, self._context:
            if "traces" in fields:
                arrays["traces"] = np.empty((rows[1], self._widths["traces"]), self._dtype)
                call_checked(
                    lib.lg_capture_copy_traces,
                    self._handle,
                    rows,
                    ffi.from_buffer(arrays["traces"]),
                )
            if metadata_fields := [field for field in fields if field != "traces"]:
                call_checked(lib.lg_capture_read_metadata, self._handle, rows, batch)
            return arrays | {
                field: copy_matrix(getattr(batch, field), rows[1]) for field in metadata_fields
            }

    def iterate_batches(self, batch_size: int | None = None) -> Iterator[dict[str, NDArray[Any]]]:
        """Yield the traces and metadata by name, as `Analysis.add(**batch)` takes them."""
        step = batch_size or self._rows_per_read
        for first in range(0, len(self), step):
            yield self._read_batch(first, step, list(self._widths))


@bind_command("info", "output", "figures", "force", "show_key")
def open_capture(*traces: Source, **options: Unpack[_options.OpenCaptureOptions]) -> Capture:
    """Open files or arrays as every command does, with the same selection and preprocessing.

    >>> opened = open_capture(capture, window=(10, 20), average=2)
    >>> opened.traces[:3].shape, opened.plaintext.shape, opened.labels
    ((3, 5), (2000, 16), None)
    """
    job_options: dict[str, Any] = dict(options)
    context = Context(job_options.pop("progress", None), is_pooled=False)
    return Capture(Job("info", traces, job_options), context)
