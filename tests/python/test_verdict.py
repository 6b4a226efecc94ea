"""The three verdicts of detect, the rank test, and false positive rates on awkward samples."""

import pickle

import leakgauge as lg
import numpy as np
import pytest
from program import run_program
from scipy import stats


def simulate_waveforms(rng, trace_count, sample_count=120):
    return rng.uniform(20, 200, sample_count) + rng.normal(size=(trace_count, sample_count))


def simulate_interrupted_timings(rng, difference, trace_count=8000):
    labels = rng.integers(0, 2, trace_count)
    timings = rng.normal(3000 + difference * labels, 20)
    timings += (rng.random(trace_count) < 0.003) * rng.exponential(1e5, trace_count)
    return timings.round()[:, None], labels


def test_constant_traces_are_inconclusive(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((100, 5)))
    np.save(tmp_path / "a_labels.npy", np.arange(100) % 2)
    result = lg.detect(tmp_path / "a.npy")
    assert (result.verdict, result.verdict_reason) == ("inconclusive", "nothing-tested")
    assert result.leak is False
    assert result.remedy
    assert run_program("detect", tmp_path / "a.npy", "--fail-on-leak").returncode == 4
    assert run_program("detect", tmp_path / "a.npy").returncode == 0


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("test", ["t", "cmi"])
def test_shifted_labels_are_inconclusive(shift, test):
    rng = np.random.default_rng(3)
    labels, traces = rng.integers(0, 2, 1500), simulate_waveforms(rng, 1500)
    traces[:, 40] += labels
    result = lg.detect(traces, labels=np.roll(labels, shift), test=test, alpha=1e-3)
    assert (result.verdict, result.verdict_reason) == ("inconclusive", "labels-shifted")
    assert result.label_shift == shift
    assert lg.detect(traces, labels=labels, test=test).verdict == "leak"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("cause", ["gain", "offset", "alternation", "each sample"])
def test_ordered_groups_leak_only_where_drift_does_not_explain_it(seed, cause):
    rng = np.random.default_rng(seed)
    trace_count = int(rng.integers(1000, 4000))
    time = np.linspace(0, 1, trace_count)[:, None]
    labels = np.arange(trace_count) % 2 if cause == "alternation" else (time[:, 0] > 0.5) * 1
    traces = simulate_waveforms(rng, trace_count)
    if cause == "gain":
        traces *= 1 + 0.02 * time
    elif cause == "each sample":
        traces += time * rng.choice([-3, 3], traces.shape[1])
    else:
        traces += 0.5 * labels[:, None]
    result = lg.detect(traces, labels=labels)
    assert (result.verdict, result.verdict_reason) == ("inconclusive", "recording-order")
    order = rng.permutation(trace_count)
    assert lg.detect(traces[order], labels=labels[order]).verdict == "leak"
    traces[:, 17] += (12 if cause == "each sample" else 1) * labels
    assert lg.detect(traces, labels=labels).verdict == "leak"


def test_variance_leak_in_drifting_blocks_is_a_leak():
    rng = np.random.default_rng(1)
    labels, traces = np.repeat([0, 1], 2000), simulate_waveforms(rng, 4000)
    traces[2000:, 9] += rng.normal(size=2000)
    assert lg.detect(traces + 0.5 * labels[:, None], labels=labels, order=2).verdict == "leak"


def test_sound_captures_are_not_inconclusive():
    rng = np.random.default_rng(2)
    verdicts = [
        lg.detect(rng.lognormal(size=(600, 30)), labels=rng.integers(0, 2, 600)).verdict
        for _ in range(200)
    ]
    assert "inconclusive" not in verdicts
    assert verdicts.count("leak") <= 18


@pytest.mark.parametrize("class_count", [2, 5])
def test_rank_test_matches_scipy(class_count):
    rng = np.random.default_rng(class_count)
    labels = rng.integers(0, class_count, 900)
    traces = (rng.exponential(20, (900, 4)) + labels[:, None] * [0, 1, 3, 0]).astype(np.int16)
    expected = stats.kruskal(*(traces[labels == c] for c in range(class_count)))
    result = lg.detect(traces, labels=labels, test="rank", null="chi2")
    np.testing.assert_allclose(result.statistic[0], expected.statistic, rtol=1e-9)
    np.testing.assert_allclose(result.log10_p[0], np.log10(expected.pvalue), rtol=1e-7)
    assert 2 in lg.detect(traces, labels=labels, test="rank").leaking_samples


@pytest.mark.parametrize("seed", range(3))
def test_outliers_do_not_hide_a_timing_leak(seed):
    timings, labels = simulate_interrupted_timings(np.random.default_rng(seed), 4)
    result = lg.detect(timings, labels=labels)
    assert abs(result.statistic[0, 0]) < 3
    assert result.verdict == "leak"
    restored = pickle.loads(pickle.dumps(lg.TTest(alpha=1e-3).update(timings, labels)))
    assert (restored.result().verdict, restored.result().verdict_reason) == (
        "inconclusive",
        "outliers",
    )


def test_outliers_do_not_raise_the_false_positive_rate():
    rng = np.random.default_rng(5)
    captures = (simulate_interrupted_timings(rng, 0, 2000) for _ in range(300))
    assert sum(lg.detect(timings, labels=labels).leak for timings, labels in captures) <= 24


def test_batched_t_test_is_calibrated_for_a_small_group_in_skewed_noise():
    rng = np.random.default_rng(6)
    leak_count = 0
    for _ in range(100):
        traces, labels = rng.exponential(size=(1500, 200)), rng.permutation(1500) < 30
        parts = [lg.TTest().update(traces[i::2], labels[i::2]) for i in range(2)]
        leak_count += pickle.loads(pickle.dumps(parts[0])).merge(parts[1]).result().leak
    assert leak_count <= 9


def test_batched_t_test_keeps_welch_for_a_small_group_in_gaussian_noise():
    rng = np.random.default_rng(7)
    labels = rng.permutation(3000) < 100
    traces = rng.normal(size=(3000, 40)) * np.where(labels, 0.5, 1)[:, None] + 0.2 * labels[:, None]
    expected = stats.ttest_ind(traces[~labels], traces[labels], equal_var=False).pvalue
    np.testing.assert_allclose(
        lg.TTest().update(traces, labels).result().log10_p[0], np.log10(expected), rtol=1e-6
    )


@pytest.mark.parametrize("options", [{"order": 5}, {"order": 3, "threshold": 4.5}])
def test_higher_orders_are_calibrated_on_random_bits(options):
    rng = np.random.default_rng(8)
    leak_count = sum(
        lg.TTest(**options)
        .update(rng.integers(0, 2, (5000, 100), np.int8), rng.integers(0, 2, 5000))
        .result()
        .leak
        for _ in range(40)
    )
    assert leak_count <= 5


@pytest.mark.parametrize(("small_size", "large_size"), [(10, 1000), (300, 300)])
def test_detectable_effect_has_the_stated_power(small_size, large_size):
    rng = np.random.default_rng(9)
    labels = rng.permutation(np.repeat([0, 1], [small_size, large_size]))
    result = lg.detect(rng.normal(size=(len(labels), 200)), labels=labels)
    small = rng.normal(result.detectable_effect, size=(small_size, 3000))
    p_values = stats.ttest_ind(small, rng.normal(size=(large_size, 3000)), equal_var=False).pvalue
    assert np.mean(p_values <= 0.05 / 200) == pytest.approx(0.95, abs=0.015)


def test_planned_traces_have_the_stated_power_for_a_small_group():
    rng = np.random.default_rng(10)
    trace_count = lg.plan(effect=1.5, share=0.01, samples=200).traces
    small = rng.normal(1.5, size=(round(trace_count / 100), 2000))
    large = rng.normal(size=(trace_count - len(small), 2000))
    p_values = stats.ttest_ind(small, large, equal_var=False).pvalue
    assert np.mean(p_values <= 0.05 / 200) == pytest.approx(0.8, abs=0.05)


def test_stated_threshold_is_the_first_step_of_holm():
    rng = np.random.default_rng(11)
    labels = rng.integers(0, 2, 2000)
    result = lg.detect(rng.normal(labels[:, None], size=(2000, 100)), labels=labels)
    assert 10**result.log10_p_threshold == pytest.approx(5e-4)
    assert result.threshold == pytest.approx(stats.t.isf(2.5e-4, 1998), abs=1e-3)
    assert "0.0005" in repr(result)


def test_mutual_information_is_not_negative():
    rng = np.random.default_rng(12)
    result = lg.detect(rng.normal(size=(400, 20)), labels=rng.integers(0, 256, 400), test="dmi")
    assert result.statistic.min() == result.statistic_low.min() == 0


def test_required_effect_states_the_missing_traces():
    rng = np.random.default_rng(13)

    def run_detect(trace_count):
        traces, labels = rng.normal(size=(trace_count, 20)), rng.permutation(trace_count) % 2
        return lg.detect(traces, labels=labels, require_effect=0.1, alpha=0.01)

    result = run_detect(1000)
    assert (result.verdict, result.verdict_reason) == ("inconclusive", "too-few-traces")
    expected_count = (2 * (stats.norm.isf(0.01 / 40) + stats.norm.isf(0.05)) / 0.1) ** 2
    assert 1000 + result.traces_missing == pytest.approx(expected_count, rel=0.01)
    assert run_detect(1000 + result.traces_missing).verdict == "no-leak-found"


@pytest.mark.parametrize("distribution", ["standard_normal", "standard_exponential"])
def test_screened_higher_orders_match_the_permutation_null(distribution):
    rng = np.random.default_rng(5)
    traces = (50 * getattr(rng, distribution)((230, 2000))).astype(np.int16)
    labels = np.arange(230) % 2
    traces[labels == 1, :20] *= 8
    screened = lg.detect(traces, labels=labels, order=3).log10_p[1:]
    permuted = lg.detect(traces, labels=labels, order=3, correction="none").log10_p[1:]
    assert np.array_equal(screened[0] < -5, permuted[0] < -5)
    assert (screened[0, :20] < -5).sum() >= 5
    assert np.median(np.abs(screened - permuted)) < 0.1
    assert 0.02 < np.mean(screened[:, 20:] < np.log10(0.05)) < 0.06
