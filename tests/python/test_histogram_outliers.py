"""Far outliers must not merge the levels that a table test compares."""

import leakgauge as lg
import numpy as np
import pytest


def simulate_timings(count=50_000):
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=count)
    return (1000 + rng.binomial(40, 0.5 + 0.003 * groups)).astype(float), groups, rng


def compute_log10_p(timings, groups, test="chi2", **options):
    return lg.detect(timings[:, None], labels=groups, test=test, **options).log10_p[0, 0]


@pytest.mark.parametrize("outliers", ["one", "interrupts", "both signs", "wrapped counter"])
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_outliers_keep_chi2_significance(outliers, scale):
    timings, groups, rng = simulate_timings()
    timings += 2 * groups * (timings == 1020) * (rng.random(len(groups)) < 0.2)
    expected = compute_log10_p(timings, groups, null="chi2")
    values = {
        "one": [1e7],
        "interrupts": rng.exponential(2e6, 100),
        "both signs": [-1e9, 3e8],
        "wrapped counter": [2.0**64],
    }[outliers]
    timings[: len(values)] = values
    assert expected < -8
    assert compute_log10_p(scale * timings, groups, null="chi2") == pytest.approx(
        expected, rel=0.15
    )


def test_outlier_in_a_merged_state_keeps_significance():
    timings, groups, _ = simulate_timings()
    timings += groups * (timings == 1020)
    expected = compute_log10_p(timings, groups, null="chi2")
    timings[-1] = 1e12
    first, second = (
        lg.Detector("chi2", null="chi2").update(timings[rows, None], groups[rows])
        for rows in (slice(0, 30_000), slice(30_000, None))
    )
    first.merge(second)
    assert first.result().log10_p[0, 0] == pytest.approx(expected, rel=0.01)


def test_rare_values_around_a_constant_stay_distinct():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=5000)
    values = (rng.random(5000) < 0.04) * (1000.5 + 1000 * groups)
    values[0] = 1e13
    assert compute_log10_p(values, groups, null="chi2") < -30
