"""The t-tests, SNR and CPA compared with SCALib, over types and shapes.

SCALib gets int16 and uint16, its own types, converted beforehand. It divides variances by n and
computes no p-values; leakgauge's times include p-values.
"""

from collections.abc import Iterator
from typing import Any

import aes
import leakgauge as lg
import numpy as np
from numpy.typing import NDArray
from scalib.attacks import Cpa
from scalib.metrics import SNR, MTtest, Ttest
from timing import OPTIONS, Job

Array = NDArray[Any]


def generate_shapes() -> Iterator[tuple[int, int, str]]:
    yield from [(100_000, 5000, dtype) for dtype in ("int16", "int8", "float32")]
    yield from [(500, 1_000_000, "int16"), (10_000_000, 50, "int16"), (100, 1000, "int16")]
    rng = np.random.default_rng(2027)
    for dtype in "int16", "int8", "float32":
        rows = int(10 ** rng.uniform(3, 6))
        yield rows, int(10 ** rng.uniform(7, 8.3)) // rows, dtype


def is_close(actual: Array, expected: Array, rows: int) -> bool:
    return bool(np.allclose(actual, expected, rtol=1e-6 + 4 / rows, atol=1e-6))


def create_ttest_job(
    traces: Array, int16_traces: Array, groups: Array, order: int, name: str
) -> Job:
    def run_peer() -> Array:
        test = Ttest(d=order)
        test.fit_u(int16_traces, groups)
        return np.asarray(test.get_ttest())

    return Job(
        f"t, order {order}, {name}",
        lambda: lg.TTest(order, **OPTIONS).update(traces, groups).result().statistic,
        run_peer,
        check_agreement=lambda actual, expected: is_close(actual, expected, len(traces)),
        input_data=traces,
    )


def create_update_job(traces: Array, groups: Array, name: str) -> Job:
    """Time one update of an existing test. Repeating a batch keeps each t's sign."""
    test, peer_test = lg.TTest(**OPTIONS), Ttest(d=1)
    return Job(
        f"t, one update alone, {name}",
        lambda: test.update(traces, groups),
        lambda: peer_test.fit_u(traces, groups),
        check_agreement=lambda *_: bool(
            np.all(test.result().statistic * peer_test.get_ttest() > -1e-9)
        ),
    )


def create_snr_job(traces: Array, int16_traces: Array, labels: Array, name: str) -> Job:
    def run_peer() -> Array:
        snr = SNR(256)
        snr.fit_u(int16_traces, labels)
        return np.asarray(snr.get_snr())

    return Job(
        f"SNR, {labels.shape[1]} x 256 classes, {name}",
        lambda: lg.Snr(256, **OPTIONS).update(traces, labels).result().snr,
        run_peer,
        check_agreement=lambda actual, expected: bool(np.allclose(actual, expected, rtol=1e-3)),
        input_data=traces,
    )


def create_cpa_job(traces: Array, int16_traces: Array, labels: Array, name: str) -> Job:
    subkey_count = labels.shape[1]
    models = np.tile(
        aes.HW[aes.SBOX][None, :, None].astype(float), (subkey_count, 1, traces.shape[1])
    )

    def run_peer() -> Array:
        cpa = Cpa(256, Cpa.Xor)
        cpa.fit_u(int16_traces, labels)
        correlation = cpa.get_correlation(models)
        return np.asarray(np.maximum(correlation.max(2), -correlation.min(2)).argmax(1))

    return Job(
        f"CPA, {subkey_count} x 256 guesses, {name}",
        lambda: lg.Cpa("sbox-out", "hw", **OPTIONS).update(traces, labels).result().subkeys,
        run_peer,
        check_agreement=lambda actual, expected: bytes.fromhex(actual)[0] == expected[0] == 0,
    )


def create_bivariate_job(traces: Array, int16_traces: Array, groups: Array, name: str) -> Job:
    width = 50
    pairs = np.triu_indices(width, 1)
    window = np.ascontiguousarray(int16_traces[:, :width])

    def run_peer() -> Array:
        test = MTtest(d=2, pois=np.array(pairs, np.uint32))
        test.fit_u(window, groups)
        return np.asarray(test.get_ttest())

    return Job(
        f"bivariate t, pairs of {width} samples of {name}",
        lambda: lg.Detector("t2d", window=(0, width), **OPTIONS).update(traces, groups).result(),
        run_peer,
        check_agreement=lambda actual, expected: is_close(
            actual.statistic[pairs], expected, len(traces)
        ),
    )


def generate_jobs() -> Iterator[Job]:
    for rows, samples, dtype in generate_shapes():
        rng = np.random.default_rng(rows)
        int16_traces = rng.integers(-100, 100, (rows, samples), np.int16)
        labels = rng.integers(0, 256, (rows, 16 if samples < 100_000 else 1), np.uint16)
        int16_traces[:, 0] = int16_traces[:, 0] // 8 + 12 * aes.HW[aes.SBOX[labels[:, 0]]]
        groups = rng.permutation(rows).astype(np.uint16) % 2
        traces, name = int16_traces.astype(dtype, copy=False), f"{rows:,} x {samples:,} {dtype}"
        for order in 1, 2, 3:
            yield create_ttest_job(traces, int16_traces, groups, order, name)
        if rows <= 100:
            yield create_update_job(int16_traces, groups, name)
        if samples >= 50:
            yield create_bivariate_job(traces, int16_traces, groups, name)
        yield create_snr_job(traces, int16_traces, labels, name)
        if labels.shape[1] > 1:
            yield create_snr_job(traces, int16_traces, labels[:, :1].copy(), name)
        yield create_cpa_job(traces, int16_traces, labels, name)
        if dtype == "float32":
            # Volts are not multiples of a power of two, so they use the slower float path.
            traces *= 0.0137
            yield create_snr_job(traces, int16_traces, labels, f"{name} volts")
            yield create_cpa_job(traces, int16_traces, labels, f"{name} volts")
