"""The preprocessing stages, applied to arrays or files."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._aliases import Source
from ._capture import open_capture
from ._native import ffi, lib


@dataclass(frozen=True)
class Preprocessed:
    """The traces that remain, with their metadata and what the stages removed from each."""

    traces: NDArray[Any]
    rows: NDArray[np.uintp]
    """The row of each trace in the input."""
    stages: str
    """The value of `stages` that repeats this preprocessing."""
    features: dict[str, NDArray[np.float32]]
    """By name, such as "shift"; a name that repeats gets a number."""
    labels: NDArray[Any] | None
    plaintext: NDArray[Any] | None
    ciphertext: NDArray[Any] | None
    key: NDArray[Any] | None


def _read_features(capture: Any, trace_count: int) -> dict[str, NDArray[np.float32]]:
    features: dict[str, NDArray[np.float32]] = {}
    while name := lib.lg_capture_get_feature_name(capture, len(features)):
        values = np.empty(trace_count, np.float32)
        lib.lg_capture_copy_feature(capture, len(features), ffi.from_buffer("float[]", values))
        text = ffi.string(name).decode()
        features[f"{text} {len(features)}" if text in features else text] = values
    return features


def preprocess(*traces: Source, stages: str = "auto", **options: Any) -> Preprocessed:
    """Apply `stages`, as in --preprocess, and return the result in memory.

    `options` are those of `open_capture`.

    >>> pulses = np.exp(-((np.arange(100) - np.array([[47], [50], [52]])) ** 2) / 8)
    >>> preprocess(pulses, stages="align:40:60").features["shift"].tolist()
    [-3.0, 0.0, 2.0]
    """
    capture = open_capture(*traces, preprocess=stages, **options)
    handle = capture._handle
    rows = np.empty(len(capture), np.uintp)
    lib.lg_capture_list_rows(handle, ffi.from_buffer("size_t[]", rows))
    metadata = capture.labels, capture.plaintext, capture.ciphertext, capture.key
    return Preprocessed(
        np.asarray(capture.traces),
        rows,
        ffi.string(lib.lg_capture_get_stages(handle)).decode(),
        _read_features(handle, len(rows)),
        *(None if array is None else np.asarray(array) for array in metadata),
    )
