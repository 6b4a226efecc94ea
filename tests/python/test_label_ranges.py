"""Signed labels, and more than 256 classes."""

import aes
import leakgauge as lg
import numpy as np
import pytest
from scipy import stats


def simulate_labelled(low, high, trace_count, amplitude=1.0):
    """Return traces whose sample 2 leaks labels from `low` to `high`, and those labels."""
    rng = np.random.default_rng(high)
    labels = rng.integers(low, high + 1, trace_count)
    labels[:2] = low, high
    traces = rng.normal(size=(trace_count, 4))
    traces[:, 2] += amplitude * labels / (high - low)
    return traces, labels


def run_reference_anova(traces, labels):
    order = np.argsort(labels)
    return stats.f_oneway(*np.split(traces[order], np.flatnonzero(np.diff(labels[order])) + 1))


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-2, 2, "i1"), (-128, 127, "f4"), (-1664, 1664, "i2"), (0, 3328, "u2"), (-9, 700, "i8")],
)
def test_anova_matches_scipy_for_label_range(low, high, dtype):
    traces, labels = simulate_labelled(low, high, 20000)
    result = lg.detect(traces, labels=labels.astype(dtype), test="anova")
    expected = run_reference_anova(traces, labels)
    np.testing.assert_allclose(result.statistic[0], expected.statistic, rtol=1e-9)
    assert result.log10_p[0, 0] == pytest.approx(np.log10(expected.pvalue[0]), abs=0.05)
    np.testing.assert_array_equal(result.class_sizes[0], np.bincount(labels - low))


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-1664, 1664), (-32768, 32767)])
def test_evaluate_finds_leak_of_signed_labels(low, high):
    traces, labels = simulate_labelled(low, high, 200000)
    assert list(lg.evaluate(traces, labels=labels).detect.leaking_samples) == [2]
    assert not lg.evaluate(traces[:, :2], labels=labels).detect.leak


def test_snr_batches_take_min_label():
    traces, labels = simulate_labelled(-3, 3, 1000)
    expected = lg.run("snr", traces, labels=labels + 3).snr
    np.testing.assert_array_equal(lg.run("snr", traces, labels=labels).snr, expected)
    snr = lg.Snr(min_label=-3).update(traces[1:2], labels[1:2])
    with pytest.raises(ValueError, match=r"holds -4, where a whole number from -3.*min.label"):
        snr.update(traces[:1], [-4])
    snr.update(traces[2:], labels[2:]).update(traces[:1], labels[:1])
    np.testing.assert_allclose(snr.result().snr, expected, rtol=1e-9)


def test_model_takes_signed_labels_in_twos_complement():
    traces, labels = simulate_labelled(-100, 100, 3000)
    result = lg.detect(traces, labels=labels, test="anova", model="hw")
    expected = run_reference_anova(traces, aes.HW[labels % 256])
    np.testing.assert_allclose(result.statistic[0], expected.statistic, rtol=1e-9)


@pytest.mark.parametrize("options", [{"test": "cmi"}, {"test": "anova", "permutations": 100}])
def test_table_tests_reject_more_than_256_classes(options):
    traces, labels = simulate_labelled(0, 300, 3000)
    with pytest.raises(ValueError, match=r"at most 256 classes|from 0 to 255"):
        lg.detect(traces, labels=labels, **options)


@pytest.mark.parametrize(("trace_count", "class_count"), [(1000, 3329), (20000, 3329), (3000, 300)])
def test_anova_of_many_classes_is_calibrated_for_heavy_tails(trace_count, class_count):
    rng = np.random.default_rng(trace_count)
    shape = (trace_count, 200)
    traces = np.c_[rng.standard_t(3, shape), rng.lognormal(size=shape), rng.random(shape) < 0.02]
    labels = rng.integers(0, class_count, trace_count)
    traces[:, 0] += 30 * labels / class_count
    log10_p = lg.detect(traces, labels=labels, test="anova").log10_p[0]
    assert log10_p[0] < -6 < -4.5 < log10_p[1:].min()
    assert np.mean(log10_p[1:] < -2) < 0.02
