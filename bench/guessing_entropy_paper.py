"""Reproduce the comparisons of Zhang, Ding and Fei (TCHES 2020); check mgf against exact GE.

usage: guessing_entropy_paper.py [SECTION...]
The real capture is read from LEAKGAUGE_TEST_DATA.
"""

import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "build" / "python"), str(ROOT / "tests" / "python")]

import leakgauge as lg  # noqa: E402
import numpy as np  # noqa: E402
from ge_reference import compute_exact_hw_ge, simulate_hw_scores  # noqa: E402
from scipy import special, stats  # noqa: E402


def run_ge(scores, at, **options):
    options = {"attacks": 0, "subkeys": "00" * scores.shape[1], **options}
    return lg.run("ge", scores=scores, at=at, **options)


def print_row(*cells):
    print("".join(f"{c:13.2f}" if isinstance(c, float) else f"{c!s:>13}" for c in cells))


def print_methods(result):
    print_row("traces", *result.methods)
    for points in zip(*result.methods.values(), strict=True):
        print_row(points[0]["traces"], *(point["log2_ge_raw"] for point in points))


def compare_one_byte():
    """log2 GE of one byte under the correct model."""
    print_methods(run_ge(simulate_hw_scores(0, 50_000, 1, 10), "10,100,300,700", method="all"))


def compare_wrong_model():
    """log2 GE with assumed sigma 3 and actual sigma 10; then Theorem 2, GE - GM of two keys."""
    print_methods(run_ge(simulate_hw_scores(0, 50_000, 1, 10, 3), "10,100,300,700", method="all"))
    print_row("mean", "deviation", "measured", "theorem")
    for deviation in (1.0, 2.0, 5.0):
        for mean in (-(deviation**2), -(deviation**2) / 2, 0.0, deviation):
            differences = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000, mean, deviation)
            scores = np.stack([0 * differences, differences], -1)[:, None]
            rank, massey = (2 ** run_ge(scores, 1, method=m).log2_ge[0] for m in ("geea", "massey"))
            print_row(
                mean,
                deviation,
                rank - massey,
                np.mean(np.sign(differences) * special.expit(differences)),
            )


def compare_inverted_model():
    """A model with the wrong sign: GE rises above half the key space, 2^7."""
    print_methods(run_ge(-simulate_hw_scores(0, 50_000, 1, 10), "1,10,100,700", method="all"))


def compare_sampling():
    """Ranks against sampled terms at 300 traces: CPU time, log2 deviation, skewness."""
    scores = simulate_hw_scores(0, 5000, 16, 10)
    print_row("bytes", "us a rank", "us a term", "rank dev.", "term dev.", "rank skew", "term skew")
    for subkey_count in (1, 2, 3, 4, 8, 12, 16):
        subkey_scores, costs, deviations = scores[:, :subkey_count], [], []
        for method, option, size in (("pseudo", "attacks", 1000), ("geea-sampled", "terms", 10**6)):
            seconds = []
            for draws in (2, size):
                start = time.process_time()
                result = run_ge(subkey_scores, 300, method=method, threads=1, **{option: draws})
                seconds.append(time.process_time() - start)
            costs.append(1e6 * (seconds[1] - seconds[0]) / size)
            deviations.append(result.methods[method][0]["log2_deviation"])
        ranks = 2 ** run_ge(subkey_scores, 300, method="geea", attacks=1000).attack_log2_ranks[0]
        differences = subkey_scores - subkey_scores[..., :1]
        keys = (
            np.arange(subkey_count),
            np.random.default_rng(0).integers(1, 256, (100_000, subkey_count)),
        )
        terms = special.ndtr(
            differences.mean(0)[keys].sum(1) * (300 / differences.var(0)[keys].sum(1)) ** 0.5
        )
        print_row(
            subkey_count,
            *costs,
            *deviations,
            *(float(stats.skew(x / x.max())) for x in (ranks, terms)),
        )


def compare_full_key():
    """16 bytes at noise 10, then geea over moments estimated from five other campaigns."""
    at = "300,700,1500"
    print_methods(run_ge(simulate_hw_scores(0, 10_000, 16, 10), at, method="all"))
    print_row("truth", *(compute_exact_hw_ge(10, traces, 16) for traces in (300, 700, 1500)))
    for seed in range(1, 6):
        print_row(
            f"seed {seed}",
            *run_ge(simulate_hw_scores(seed, 10_000, 16, 10), at, method="geea").log2_ge_raw,
        )


def compare_noise_levels():
    """16 bytes from 10,000 traces, raw values as a mean over four campaigns."""
    print_row("sigma", "traces", "truth", "geea", "mgf")
    for sigma, traces in ((10, 700), (3, 70), (1, 10), (1, 24), (0.5, 8)):
        campaigns = (simulate_hw_scores(seed, 10_000, 16, sigma) for seed in range(4))
        estimates = [
            [run_ge(scores, traces, method=method).log2_ge_raw[0] for method in ("geea", "mgf")]
            for scores in campaigns
        ]
        print_row(sigma, traces, compute_exact_hw_ge(sigma, traces, 16), *np.mean(estimates, 0))


def measure_coverage():
    """Fraction of 100 campaigns (16 bytes, 1,000 traces) whose interval contains the exact GE."""
    print_row("sigma", "traces", "covered")
    for sigma, traces in ((10, 100), (3, 70), (1, 10)):
        exact_ge = compute_exact_hw_ge(sigma, traces, 16)
        runs = (run_ge(simulate_hw_scores(seed, 1000, 16, sigma), traces) for seed in range(100))
        print_row(
            sigma,
            traces,
            np.mean([r.log2_ge_low[0] <= exact_ge <= r.log2_ge_high[0] for r in runs]),
        )


def compare_on_dpav2():
    """DPA Contest v2 through a template: byte 0, then the full key."""
    if directory := os.environ.get("LEAKGAUGE_TEST_DATA"):
        path = Path(directory) / "dpav2" / "dpa_v2_sub.ets"
        for byte in ("0", None):
            print_methods(lg.run("ge", path, byte=byte, at="100,500,2000", method="all"))
    else:
        print("skipped: LEAKGAUGE_TEST_DATA is not set")


SECTIONS = {
    "one_byte": compare_one_byte,
    "wrong_model": compare_wrong_model,
    "failing": compare_inverted_model,
    "sampling": compare_sampling,
    "full_key": compare_full_key,
    "noise_levels": compare_noise_levels,
    "coverage": measure_coverage,
    "capture": compare_on_dpav2,
}

if __name__ == "__main__":
    for name, run_section in SECTIONS.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{name}: {run_section.__doc__}", flush=True)
            run_section()
