"""Compare the figures of `ge` with exact values and fresh attacks, over repeated campaigns."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "build" / "python"), str(ROOT / "tests" / "python")]

import leakgauge as lg  # noqa: E402
import numpy as np  # noqa: E402
from ge_reference import (  # noqa: E402
    compute_shared_sample_ge,
    simulate_hw_scores,
    simulate_shared_sample_scores,
)

CAMPAIGN_COUNT = 40


def measure_dependent_bytes(sigma: float, at: list[int], scored_count: int) -> None:
    exact = np.array([compute_shared_sample_ge(sigma, traces) for traces in at])
    rows = []
    for seed in range(CAMPAIGN_COUNT):
        scores = simulate_shared_sample_scores(seed, scored_count, sigma)
        result = lg.guessing_entropy(scores, [0] * 16, at=at, attacks=0)
        rows.append([result.log2_ge, result.log2_ge_low, result.log2_ge_high])
    estimate, low, high = np.transpose(rows, (1, 0, 2))
    independent = lg.guessing_entropy(scores, [0] * 16, at=at, attacks=0, independent=True).log2_ge
    for i, traces in enumerate(at):
        print(
            f"noise {sigma}, q {traces}: exact {exact[i]:.1f}, mean {estimate[:, i].mean():.1f},",
            f"worst error {np.abs(estimate[:, i] - exact[i]).max():.1f},",
            f"covered {((low <= exact) & (exact <= high))[:, i].sum()} of {CAMPAIGN_COUNT},",
            f"--independent {independent[i]:.1f}",
        )


def measure_success_rate(sigma: float, traces: int, scored_count: int) -> None:
    sums = np.array([simulate_hw_scores(seed, traces, 16, sigma).sum(0) for seed in range(1000)])
    fresh = np.mean((sums.argmax(2) == 0).all(1))
    rows = []
    for seed in range(1000, 1000 + CAMPAIGN_COUNT):
        scores = simulate_hw_scores(seed, scored_count, 16, sigma)
        point = lg.guessing_entropy(scores, [0] * 16, at=[traces], method="geea").curve[0]
        rows.append([point[f"success_rate{suffix}"] for suffix in ("", "_low", "_high")])
    rate, low, high = np.transpose(rows)
    print(
        f"noise {sigma}, q {traces}, n {scored_count}: fresh {fresh:.2f}, reported",
        f"{rate.mean():.2f} +- {rate.std() / CAMPAIGN_COUNT**0.5:.2f},",
        f"covered {((low <= fresh) & (fresh <= high)).sum()} of {CAMPAIGN_COUNT}",
    )


if __name__ == "__main__":
    measure_dependent_bytes(1, [100, 250], 10_000)
    measure_dependent_bytes(4, [150, 400], 10_000)
    measure_dependent_bytes(8, [300, 800], 20_000)
    measure_success_rate(3, 150, 300)
    measure_success_rate(3, 120, 1200)
    measure_success_rate(1, 22, 44)
