"""Preprocessing stages, compared with SciPy and, for warping, with tslearn's compiled DTW."""

from collections.abc import Iterator
from typing import Any

import leakgauge as lg
import numpy as np
from scipy import signal
from timing import OPTIONS, Job
from tslearn.metrics import dtw_path


def create_filter_job(traces: Any, stages: str, sections: Any, padding: int) -> Job:
    return Job(
        f"{stages}, {len(traces):,} x {traces.shape[1]:,} int16",
        lambda: lg.preprocess(traces, stages=stages, **OPTIONS).traces,
        lambda: signal.sosfiltfilt(sections, traces, padlen=padding),
        "SciPy",
        lambda actual, expected: np.allclose(actual, expected, atol=0.05),
    )


def create_static_alignment_job(traces: Any) -> Job:
    def run_peer() -> Any:
        pattern = traces[0, 2000:2300] - traces[0, 2000:2300].mean()
        starts = [signal.correlate(row[1800:2500], pattern, "valid").argmax() for row in traces]
        return np.array(
            [np.roll(row, 200 - start) for row, start in zip(traces, starts, strict=True)]
        )

    return Job(
        f"static alignment within 200 samples, {len(traces):,} x {traces.shape[1]:,} int16",
        lambda: (
            lg.preprocess(traces, stages="none", align="2000:2300", max_shift=200, **OPTIONS).traces
        ),
        run_peer,
        "SciPy",
        lambda actual, expected: np.array_equal(actual[:, 200:-200], expected[:, 200:-200]),
    )


def create_elastic_alignment_job(rng: np.random.Generator, rows: int, samples: int) -> Job:
    waveform = rng.integers(100, 2000, samples)
    delayed = [np.insert(waveform, rng.integers(99, samples, row % 30), 0) for row in range(rows)]
    traces = np.array([row[:samples] for row in delayed], np.int16)

    def run_peer() -> Any:
        aligned = np.empty_like(traces)
        for output, row in zip(aligned, traces, strict=True):
            path, _ = dtw_path(traces[0], row, "sakoe_chiba", sakoe_chiba_radius=50)
            targets, sources = np.transpose(path)
            output[targets] = row[sources]
        return aligned

    return Job(
        f"elastic alignment within 50 samples, {rows:,} x {samples:,} int16",
        lambda: lg.preprocess(traces, stages="elastic:50", **OPTIONS).traces,
        run_peer,
        "tslearn",
        lambda actual, expected: np.mean(actual == expected) > 0.9,
    )


def generate_jobs() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    rows, samples = 4000, 5000
    waveform = rng.integers(-1000, 1000, samples + 100, np.int16)
    traces = waveform[rng.integers(0, 100, (rows, 1)) + np.arange(samples)]
    traces += rng.integers(-99, 99, (rows, samples), np.int16)
    highpass, lowpass = (
        signal.butter(4, cutoff, kind, fs=1, output="sos")
        for cutoff, kind in ((0.05, "highpass"), (0.2, "lowpass"))
    )
    yield create_filter_job(traces, "highpass:0.05", highpass, 60)
    yield create_filter_job(traces, "bandpass:0.05:0.2", np.vstack([highpass, lowpass]), 60)
    yield create_static_alignment_job(traces)
    yield create_elastic_alignment_job(rng, 200, 1000)
