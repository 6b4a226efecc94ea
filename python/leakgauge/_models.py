"""Profiled models: LDA, regression LDA, and the information in any model's predictions."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._arrays import convert_to_array, get_matrix_fields, reshape_to_2d
from ._calls import Context, call_checked, create_handle
from ._native import ffi, lib
from ._result import LeakgaugeWarning

Self = TypeVar("Self", bound="_LdaAccumulator")
_NO_MATRIX = (ffi.NULL, 0, 0, 0, 0, 0, False)


def _convert_traces(traces: Any) -> NDArray[Any]:
    array = convert_to_array(traces, "traces")
    if array.ndim != 2:
        raise ValueError(f"traces: expected traces x samples, not {array.shape}")
    return array


class LdaModel:
    """A fitted model, from `Lda.result` or `Rlda.result`."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        info = lib.lg_lda_model_get_info(handle)
        self.trace_count: int = info.trace_count
        self.variable_count: int = info.variable_count
        self.class_count: int = info.class_count
        if info.empty_class_count:
            message = f"{info.empty_class_count} classes have no traces, and get the overall mean"
            warnings.warn(message, LeakgaugeWarning, stacklevel=3)

    def predict_log_proba(self, traces: Any, classes: Any = None) -> NDArray[np.float32]:
        """Return natural log-posteriors under a uniform prior, as traces x variables x classes.

        `classes` selects some: one list for all traces, or a row for each trace.
        """
        rows = _convert_traces(traces)
        chosen = (
            None
            if classes is None
            else reshape_to_2d(convert_to_array(classes, "classes"), single_row=True)
        )
        if chosen is None and self.class_count > 2**24:
            raise ValueError(f"there are {self.class_count} classes; select some with classes=")
        width = self.class_count if chosen is None else chosen.shape[1]
        output = np.empty((len(rows), self.variable_count, width), np.float32)
        if output.size:
            with Context.acquire_default_context() as context:
                call_checked(
                    lib.lg_lda_predict_log_proba,
                    self._handle,
                    context,
                    get_matrix_fields(rows),
                    _NO_MATRIX if chosen is None else get_matrix_fields(chosen),
                    ffi.from_buffer("float[]", output),
                )
        return output


class _LdaAccumulator:
    def __init__(self, pois: Iterable[Iterable[int]] | None, **counts: int) -> None:
        if min(counts.values()) < 0:
            raise ValueError("classes, bits and dims must be positive")
        params = ffi.new("lg_lda_params *")
        lib.lg_lda_params_init(params)
        for name, count in counts.items():
            setattr(params, name, count)
        if pois is not None:
            lists = [convert_to_array(samples, "pois") for samples in pois]
            if any(a.ndim != 1 or a.dtype.kind not in "iu" or (a < 0).any() for a in lists):
                raise ValueError("pois: expected a list of sample indices for each variable")
            params.variable_count = len(lists)
            params.poi_counts = _counts = ffi.new("size_t[]", [len(samples) for samples in lists])
            params.pois = _samples = ffi.new(
                "size_t[]", [int(i) for samples in lists for i in samples]
            )
        self._handle = create_handle(lib.lg_lda_create, "lg_lda", params)
        self._lock = threading.Lock()

    def update(self: Self, traces: Any, labels: Any) -> Self:
        """Add traces and their labels, as traces x variables. A rejected batch changes nothing."""
        rows, classes = _convert_traces(traces), reshape_to_2d(convert_to_array(labels, "labels"))
        with self._lock, Context.acquire_default_context() as context:
            call_checked(
                lib.lg_lda_update,
                self._handle,
                context,
                get_matrix_fields(rows),
                get_matrix_fields(classes),
            )
        return self

    def merge(self: Self, other: Self) -> Self:
        """Add the traces of an accumulator with the same arguments."""
        if other is self:
            raise ValueError("an accumulator cannot be merged into itself")
        first, second = sorted((self._lock, other._lock), key=id)
        with first, second:
            call_checked(lib.lg_lda_merge, self._handle, other._handle)
        return self

    def result(self) -> LdaModel:
        """Fit a model to the accumulated traces. More traces can be added afterwards."""
        with self._lock, Context.acquire_default_context() as context:
            handle = create_handle(lib.lg_lda_fit_model, "lg_lda_model", self._handle, context)
        return LdaModel(handle)

    def __getstate__(self) -> bytes:
        data, size = ffi.new("void **"), ffi.new("size_t *")
        with self._lock:
            call_checked(lib.lg_lda_save, self._handle, data, size)
        owner = ffi.gc(data[0], lib.lg_release)
        return bytes(ffi.buffer(owner, size[0]))

    def __setstate__(self, state: bytes) -> None:
        self._handle = create_handle(lib.lg_lda_load, "lg_lda", ffi.from_buffer(state), len(state))
        self._lock = threading.Lock()


class Lda(_LdaAccumulator):
    """Linear discriminant analysis. `pois` has one list of samples per variable; None is all.

    >>> model = Lda(classes=2, pois=[[1, 2, 3]], dims=1).update(traces, groups).result()
    >>> model.predict_log_proba(traces[:5]).shape
    (5, 1, 2)
    """

    def __init__(
        self, classes: int, pois: Iterable[Iterable[int]] | None = None, dims: int = 1
    ) -> None:
        super().__init__(pois, class_count=classes, dimension_count=dims)


class Rlda(_LdaAccumulator):
    """Regression LDA, for variables of up to 32 bits whose mean leakage is linear in the bits.

    >>> model = Rlda(bits=8, dims=2).update(traces, plaintext[:, :3]).result()
    >>> model.predict_log_proba(traces[:5], classes=[0, 255]).shape
    (5, 3, 2)
    """

    def __init__(
        self, bits: int, dims: int = 1, pois: Iterable[Iterable[int]] | None = None
    ) -> None:
        super().__init__(pois, bit_count=bits, dimension_count=dims)


@dataclass(frozen=True)
class Information:
    """Bits per trace with a 95% interval, and a bound on traces; one entry for each variable."""

    value: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    entropy: NDArray[np.float64]
    min_traces: NDArray[np.float64]


def information(
    predictions: Any, labels: Any, *, baseline: Any = None, success_rate: float = 0.9
) -> Information:
    """Estimate perceived information; on the traces that trained the model, training information.

    `predictions` is traces x classes or traces x variables x classes: probabilities, their
    logarithms or logits. With `baseline`, estimate the paired difference to that model instead.

    >>> information([[0.5, 0.5], [0.5, 0.5]], [0, 1]).value
    array([0.])
    """
    predicted = convert_to_array(predictions, "predictions")
    rows, classes = reshape_to_2d(predicted), reshape_to_2d(convert_to_array(labels, "labels"))
    if classes.shape[1] != (predicted.shape[1] if predicted.ndim == 3 else 1):
        raise ValueError(
            f"labels of shape {classes.shape} do not fit predictions of {predicted.shape}"
        )
    other = None if baseline is None else reshape_to_2d(convert_to_array(baseline, "baseline"))
    output = np.empty((classes.shape[1], 5))
    with Context.acquire_default_context() as context:
        call_checked(
            lib.lg_estimate_information,
            context,
            get_matrix_fields(rows),
            _NO_MATRIX if other is None else get_matrix_fields(other),
            get_matrix_fields(classes),
            success_rate,
            ffi.from_buffer("lg_information[]", output),
        )
    return Information(*output.T.copy())
