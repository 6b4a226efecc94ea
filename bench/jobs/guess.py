"""Key rank compared with SCALib, and guessing entropy compared with a NumPy script."""

from collections.abc import Iterator
from typing import Any

import leakgauge as lg
import numpy as np
from scalib.postprocessing import rank_accuracy
from timing import Job

# SCALib refines for minutes on some tables unless its bins are limited.
MAX_PEER_BINS = 2**18


def _generate_scores(shape: tuple[int, ...], advantage: float) -> Any:
    """Return log-likelihoods with candidate 0's mean raised by `advantage` standard deviations."""
    scores = np.random.default_rng(0).standard_normal(shape, np.float32)
    scores[..., 0] += advantage
    return scores * advantage


def _create_rank_job(subkeys: int, advantage: float) -> Job:
    scores, key = _generate_scores((subkeys, 256), advantage).astype(float), np.zeros(subkeys, int)
    costs = scores.max(1, keepdims=True) - scores
    bits = lg.run("rank", scores, subkeys=key).log2_rank
    return Job(
        f"key rank, {8 * subkeys}-bit key at 2^{bits:.0f}",
        lambda: lg.run("rank", scores, subkeys=key),
        lambda: rank_accuracy(costs, key, 1.0, max_nb_bin=MAX_PEER_BINS),
        check_agreement=lambda actual, expected: bool(
            2**actual.log2_rank_low <= expected[2] and expected[0] <= 2**actual.log2_rank_high
        ),
    )


def _compute_resampled_ge(scores: Any, at: Any) -> Any:
    rng, total = np.random.default_rng(0), np.zeros(len(at))
    for _ in range(100):
        sums = scores[rng.integers(len(scores), size=at[-1])].cumsum(0)[at - 1]
        total += (sums >= sums[:, :1]).sum(1)
    return np.log2(total / 100)


def generate_jobs() -> Iterator[Job]:
    for subkeys, advantage in [
        (16, 4.4),
        (16, 4.0),
        (16, 3.3),
        (16, 2.4),
        (16, 1.5),
        (16, 0.5),
        (32, 2.0),
    ]:
        yield _create_rank_job(subkeys, advantage)

    scores, at = _generate_scores((10_000, 16, 256), 0.06), np.arange(100, 10_001, 100)
    options = {"at": ",".join(map(str, at)), "subkeys": "00" * 16, "attacks": 0}
    yield Job("mgf, 16 bytes, 100 points", lambda: lg.run("ge", scores=scores, **options))
    yield Job(
        "geea, 16 bytes, 100 points", lambda: lg.run("ge", scores=scores, method="geea", **options)
    )
    byte = np.ascontiguousarray(scores[:, 0])
    yield Job(
        "guessing entropy, median and success rate of one byte",
        lambda: lg.run("ge", scores=byte, subkeys="00", at=options["at"]),
        lambda: _compute_resampled_ge(byte, at),
        "NumPy",
        lambda actual, expected: bool(np.abs(actual.log2_ge_raw - expected).mean() < 0.4),
    )
