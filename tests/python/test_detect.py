"""The leakage tests against SciPy, statsmodels and direct integration, and their verdicts."""

import aes
import leakgauge as lg
import numpy as np
import pytest
import reference
from program import CPU_LEVELS, run_expecting_error, run_json, run_program
from scipy import stats
from statsmodels.stats.multitest import multipletests


def generate_noise(seed, traces, samples, classes=2):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(traces, samples)), rng.integers(0, classes, traces)


def save_capture(directory, traces, labels):
    np.save(directory / "t.npy", traces)
    np.save(directory / "l.npy", labels)
    return directory / "t.npy", "--labels", directory / "l.npy"


@pytest.mark.parametrize("trace_count", [12, 400, 20_000])
def test_welch_p_values_and_intervals_match_scipy(trace_count):
    traces, _ = generate_noise(1, trace_count, 40)
    groups = (np.arange(trace_count) % 3 > 0).astype(int)
    traces[groups == 1] = 2 * traces[groups == 1] + np.linspace(0, 0.7, 40)
    result, expected = (
        lg.detect(traces, labels=groups),
        reference.compute_welch_test(traces, groups),
    )
    np.testing.assert_allclose(result.statistic[0], expected.statistic, rtol=1e-9)
    np.testing.assert_allclose(result.log10_p[0], np.log10(expected.pvalue), rtol=1e-7)
    low, high = expected.confidence_interval()
    np.testing.assert_allclose(result.difference_low[0], low, atol=1e-5)
    np.testing.assert_allclose(result.difference_high[0], high, atol=1e-5)


@pytest.mark.parametrize("key_length", [16, 24, 32])
def test_target_bits_match_scipy_for_each_round(key_length):
    rng = np.random.default_rng(2)
    traces, plaintext = rng.normal(size=(300, 3)), rng.integers(0, 256, (300, 16), np.uint8)
    key = rng.bytes(key_length)
    states = aes.compute_states(plaintext, key)
    last_round_input = aes.INVERSE_SBOX[states[-1] ^ aes.expand_key(key)[-1]]
    for target, values, options in [
        ("sbox-in", states[0], {}),
        ("sbox-out", aes.SBOX[states[0]], {}),
        ("sbox-out", aes.SBOX[states[6]], {"round": 7}),
        ("last-round", last_round_input, {}),
        ("last-round-xor", last_round_input ^ states[-1][:, aes.SHIFT_ROWS], {}),
        ("ciphertext", states[-1], {}),
    ]:
        result = lg.detect(
            traces,
            plaintext=plaintext,
            ciphertext=states[-1],
            key=key,
            target=target,
            byte=[1, 14],
            order=2,
            **options,
        )
        expected = [
            reference.compute_welch_test(traces, values[:, byte] >> bit & 1, order).statistic
            for byte in (1, 14)
            for bit in range(8)
            for order in (1, 2)
        ]
        np.testing.assert_allclose(result.statistic, expected, atol=1e-9)
    assert result.rows[19] == "byte 14 bit 1, order 2"


def test_detect_matches_dpav2_reference_t(data_directory, tmp_path):
    result = run_json(
        "detect",
        data_directory / "dpav2/dpa_v2_sub.ets",
        "--target",
        "last-round-xor",
        "-o",
        tmp_path,
    )
    row = result["rows"].index("byte 1 bit 7")
    t, log10_p = (np.load(tmp_path / f"{name}.npy")[row] for name in ("statistic", "log10_p"))
    assert np.abs(t).argmax() == 49
    assert (t[49], log10_p[49]) == pytest.approx((-7.576892, -13.43260), abs=1e-5)
    assert result["leak"]


def test_anova_and_chi_square_match_scipy():
    traces, labels = generate_noise(3, 3000, 6, 9)
    traces = np.round(3 * traces + 0.1 * labels[:, None] * np.arange(6)).astype(np.int8)
    anova = lg.detect(traces, labels=labels, test="anova", order=2, null="chi2")
    for row, values in enumerate([traces.astype(float), (traces - traces.mean(0)) ** 2]):
        expected = stats.f_oneway(*(values[labels == c] for c in range(9)))
        np.testing.assert_allclose(anova.statistic[row], expected.statistic, rtol=1e-9)
        np.testing.assert_allclose(anova.log10_p[row], np.log10(expected.pvalue), rtol=1e-8)
    chi2, dmi = (lg.detect(traces, labels=labels, test=t, null="chi2") for t in ("chi2", "dmi"))
    for i, column in enumerate(traces.T):
        table = reference.compute_contingency_table(column, labels)
        pearson, g = (stats.chi2_contingency(table, lambda_=power) for power in (1, 0))
        assert chi2.statistic[0, i] == pytest.approx(pearson.statistic, rel=1e-10)
        assert chi2.log10_p[0, i] == pytest.approx(np.log10(pearson.pvalue), rel=1e-8)
        assert dmi.plug_in[0, i] == pytest.approx(g.statistic / (6000 * np.log(2)), rel=1e-9)
        assert dmi.statistic[0, i] == pytest.approx(
            max(0, g.statistic - g.dof) / (6000 * np.log(2))
        )
        assert dmi.log10_p[0, i] == pytest.approx(np.log10(g.pvalue), rel=1e-8)


def test_dmi_interval_covers_true_information():
    rng = np.random.default_rng(4)
    labels = rng.integers(0, 2, 5000)
    flipped = (labels[:, None] ^ (rng.random((5000, 400)) < 0.2)).astype(np.int8)
    result = lg.detect(flipped, labels=labels, test="dmi", null="chi2")
    true_information = 1 - stats.entropy([0.2, 0.8], base=2)
    assert (
        0.92
        < np.mean(
            (result.statistic_low < true_information) & (true_information < result.statistic_high)
        )
        < 0.98
    )


@pytest.mark.parametrize("classes", [2, 9, 256])
@pytest.mark.parametrize("trace_count", [100, 2000, 30_000])
def test_cmi_matches_direct_integration(classes, trace_count):
    rng = np.random.default_rng(trace_count + classes)
    labels = rng.integers(0, classes, trace_count)
    signal, gaussian = aes.HW[labels] / 2, rng.normal(size=trace_count)
    columns = [
        gaussian,
        gaussian + signal,
        gaussian + 30 * signal,
        np.round(20 * gaussian),
        np.round(2 * gaussian + signal),
        np.clip(np.round(8 * (gaussian + signal)), -5, 9),
        rng.standard_t(3, trace_count) + signal,
        rng.standard_cauchy(trace_count),
    ]
    result = lg.cmi_test(np.transpose(columns), labels).statistic[0]
    expected = [reference.compute_cmi(column, labels) for column in columns]
    np.testing.assert_allclose(result, expected, rtol=0.02, atol=1e-4)
    wide_bandwidth_cmi = lg.cmi_test(columns[1], labels, bandwidth=2).statistic.item()
    assert wide_bandwidth_cmi == pytest.approx(
        reference.compute_cmi(columns[1], labels, 2), rel=0.02, abs=1e-4
    )


@pytest.mark.parametrize(
    ("name", "bits", "t"), [("NoFix", 0.9556, 111.05), ("FixMedian", 0.0986, -6.20)]
)
def test_detect_finds_leak_in_passport_timings(data_directory, name, bits, t, tmp_path):
    file = data_directory / f"passport-timings/timesBritish1000{name}.txt"
    result = run_json("detect", file, "--test", "cmi")
    assert result["leak"]
    assert result["strongest"]["statistic"] == pytest.approx(bits, rel=0.02)
    assert run_json("detect", file)["strongest"]["statistic"] == pytest.approx(t, abs=0.01)


@pytest.mark.parametrize("test", ["cmi", "dmi", "chi2", "anova"])
@pytest.mark.parametrize("classes", [2, 9, 40, 256])
def test_permutation_tests_agree_across_levels_threads_and_batches(test, classes):
    traces, labels = generate_noise(5, 1003, 13, classes)
    traces[:, 0] += labels % 2
    options = {"test": test, "permutations": 120}
    scalar = lg.detect(traces, labels=labels, cpu="scalar", threads=1, **options)
    for cpu_level in CPU_LEVELS[1:]:
        result = lg.detect(traces, labels=labels, cpu=cpu_level, threads=3, **options)
        np.testing.assert_allclose(result.statistic, scalar.statistic, rtol=1e-5)
        np.testing.assert_allclose(result.log10_p, scalar.log10_p, rtol=1e-3, atol=0.01)
    streamed = lg.Detector(**options)
    for part in np.array_split(np.arange(1003), 4):
        streamed = lg.Detector.from_bytes(streamed.update(traces[part], labels[part]).to_bytes())
    np.testing.assert_allclose(streamed.result().log10_p, result.log10_p, rtol=1e-9)


def test_counted_p_values_match_fisher_exact_test():
    groups = np.repeat([0, 1], 12)
    traces = np.array(
        [np.r_[np.arange(12) < ones, np.arange(12) >= ones] for ones in (7, 8, 9, 10)]
    ).T
    result = lg.detect(traces, labels=groups, test="chi2", null="counted", permutations=100_000)
    exact = [
        stats.fisher_exact(reference.compute_contingency_table(column, groups)).pvalue
        for column in traces.T
    ]
    np.testing.assert_allclose(10 ** result.log10_p[0], exact, rtol=0.15)


def test_counted_null_rejects_too_few_permutations(tmp_path):
    traces, groups = generate_noise(6, 200, 60)
    traces[:, 0] += 5 * groups
    capture = *save_capture(tmp_path, traces, groups), "--test", "cmi", "--null", "counted"
    assert "--permutations 1199" in run_expecting_error("detect", *capture, status=2)
    assert "--permutations 1199" in run_expecting_error(
        "detect", *capture, "--correction", "bh", status=2
    )
    assert run_json("detect", *capture, "--permutations", 1199)["leaking_samples"] == [0]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("correction", "statsmodels_method"),
    [
        ("holm", "holm"),
        ("bonferroni", "bonferroni"),
        ("sidak", "sidak"),
        ("bh", "fdr_bh"),
        ("by", "fdr_by"),
    ],
)
def test_corrections_match_statsmodels(correction, statsmodels_method, seed):
    samples = [20, 50, 300, 300, 2000][seed]
    traces, groups = generate_noise(seed, 200, samples)
    traces += groups[:, None] * np.linspace(0, 0.3 * (seed + 2), samples)
    result = lg.detect(traces, labels=groups, correction=correction, alpha=0.1)
    rejected = multipletests(
        reference.compute_welch_test(traces, groups).pvalue, 0.1, statsmodels_method
    )[0]
    assert result.leaking_samples == np.flatnonzero(rejected).tolist()


def test_family_wise_error_rate_is_controlled():
    rng = np.random.default_rng(7)
    traces = rng.integers(-100, 100, (400, 100_000), np.int8)
    runs = [lg.TTest().update(traces, rng.permutation(400) % 2).result() for _ in range(100)]
    assert sum(result.leak for result in runs) <= 11
    assert np.mean([np.abs(result.statistic).max() > 4.5 for result in runs]) > 0.4
    result = lg.detect(traces, labels=np.arange(400) % 2, correction="bonferroni")
    assert stats.norm.isf(10**result.log10_p_threshold / 2) == pytest.approx(5.0263, abs=1e-4)
    assert result.threshold == pytest.approx(stats.t.isf(0.05 / 2e5, 398))


def test_no_leak_verdict_reports_detectable_effect(tmp_path):
    traces, _ = generate_noise(8, 200_000, 3)
    capture = save_capture(tmp_path, traces, np.arange(200_000) % 2)
    text = run_program("detect", *capture, "--threshold", 4.5).stdout
    assert "0.0275 sigma would have been found with 95% power" in " ".join(text.split())
    assert "secure" not in text.lower()
    assert run_program("detect", *capture, "--fail-on-leak").returncode == 0


def test_detect_warns_of_sorted_labels_and_fails_on_leak(tmp_path):
    capture = save_capture(tmp_path, np.arange(200)[:, None], np.arange(200) // 100)
    result = run_json("detect", *capture)
    assert result["strongest"]["statistic"] == pytest.approx(-24.3733, abs=1e-4)
    assert any("order" in warning for warning in result["warnings"])
    assert run_program("detect", *capture, "--fail-on-leak").returncode == 4  # a ramp is drift
    capture = save_capture(
        tmp_path,
        np.arange(200)[:, None] % 2 + np.arange(200)[:, None] // 100,
        np.arange(200) // 100,
    )
    assert run_program("detect", *capture, "--fail-on-leak").returncode == 3


def test_second_order_ttest_detects_second_order_leak():
    traces = np.r_[np.tile([-3, -1, 1, 3], 100), np.tile([-1, 1], 200)]
    result = lg.detect(traces, labels=np.arange(800) // 400, order=2)
    np.testing.assert_allclose(result.statistic[:, 0], [0, 19.975], atol=1e-3)
    assert result.leak


def test_order_2_and_cmi_detect_variance_leak():
    traces, groups = generate_noise(9, 4000, 30)
    traces[:, 7] *= 1 + 0.3 * groups
    assert not lg.detect(traces, labels=groups).leak
    assert lg.detect(traces, labels=groups, order=2).leaking_samples == [7]
    assert lg.cmi_test(traces, groups).leaking_samples == [7]


def test_bivariate_ttest_detects_product_leak():
    traces = np.r_[
        np.tile([[1, 1], [-1, -1]], (50, 1)), np.tile([[1, 1], [1, -1], [-1, 1], [-1, -1]], (25, 1))
    ]
    groups = np.arange(200) // 100
    assert (lg.detect(traces, labels=groups).statistic == 0).all()
    result = lg.detect(traces, labels=groups, test="t2d")
    assert result.statistic[0, 1] == pytest.approx(9.95, abs=1e-3)
    assert result.leaking_pairs == [[0, 1]]


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
def test_bivariate_t_matches_scipy(cpu_level):
    traces, groups = generate_noise(10, 5001, 23)
    traces = (traces + 1000).astype("f4")
    first, second = (
        traces[groups == g] - traces[groups == g].astype(float).mean(0) for g in (0, 1)
    )
    expected = stats.ttest_ind(
        *(x[:, :, None] * x[:, None, :] for x in (first, second)), equal_var=False
    ).statistic
    np.fill_diagonal(expected, 0)
    result = lg.detect(traces, labels=groups, test="t2d", window=(2, 21), cpu=cpu_level)
    np.testing.assert_allclose(result.statistic, expected[2:21, 2:21], atol=1e-8)
    pair_result = lg.detect(
        traces, labels=groups, test="t2d", pairs=[(20, 3), (5, 9)], cpu=cpu_level
    )
    np.testing.assert_allclose(
        pair_result.statistic[0], [expected[20, 3], expected[5, 9]], atol=1e-8
    )


def test_t2d_memory_error_suggests_valid_window(tmp_path):
    traces, groups = generate_noise(11, 20, 10_000)
    capture = *save_capture(tmp_path, traces, groups), "--test", "t2d", "--memory", "256MB"
    window = run_expecting_error("detect", *capture).split("--window ")[1].split(";")[0]
    assert run_json("detect", *capture, "--window", window)["samples"] > 1000


def test_dmi_plug_in_bias_is_not_reported_as_leak():
    rng = np.random.default_rng(12)
    traces, labels = rng.integers(0, 256, (10_000, 20), np.uint8), rng.integers(0, 256, 10_000)
    result = lg.detect(traces, labels=labels, test="dmi", alpha=1e-3)
    np.testing.assert_allclose(result.plug_in, 2.8, atol=0.1)
    assert not result.leak


def test_tvla_requires_same_sign_in_both_sets():
    traces, groups = generate_noise(13, 4000, 4)
    is_second_half = np.arange(4000) >= 2000
    traces[:, 1:] += groups[:, None] * np.c_[np.ones(4000), is_second_half, 1 - 2 * is_second_half]
    result = lg.detect(traces, labels=groups, tvla=True)
    assert result.leaking_samples == [1]
    np.testing.assert_allclose(
        result.statistic_set1[0],
        reference.compute_welch_test(traces[is_second_half], groups[is_second_half]).statistic,
    )
    assert lg.TTest(tvla=True).update(traces, groups).result().leaking_samples == [1, 2]


@pytest.mark.parametrize("field", ["plaintext", "key"])
def test_detect_infers_fixed_vs_random_partition(field):
    rng = np.random.default_rng(14)
    traces, groups = generate_noise(14, 1000, 5)
    fields = {name: rng.integers(0, 256, (1000, 16), np.uint8) for name in ("plaintext", "key")}
    fields[field][groups == 0] = np.arange(16)
    result = lg.detect(traces, **fields)
    assert result.rows == ["fixed vs random"]
    np.testing.assert_allclose(
        result.statistic[0], reference.compute_welch_test(traces, groups).statistic
    )


@pytest.mark.parametrize("test", ["t", "t2d", "cmi", "anova"])
def test_detect_history_matches_prefix_runs(test):
    traces, groups = generate_noise(15, 1000, 70)
    result = lg.detect(traces, labels=groups, test=test, every=300, memory="1MB")
    assert result.history_traces == [300, 600, 900, 1000]
    prefix_results = [
        lg.detect(traces, labels=groups, test=test, first=n) for n in result.history_traces
    ]
    np.testing.assert_allclose(
        result.history_peaks, [np.abs(r.statistic).max() for r in prefix_results]
    )


def test_sparse_samples_in_unbalanced_groups_give_no_false_positive():
    rng = np.random.default_rng(16)
    traces, groups = (rng.random((1000, 2000)) < 0.03).astype(np.int8), rng.random(1000) > 0.1
    assert lg.detect(traces, labels=groups, null="chi2").leak
    assert not lg.detect(traces, labels=groups).leak


def test_leaking_samples_use_absolute_indices():
    traces, groups = generate_noise(17, 500, 50)
    traces[:, [30, 31, 35]] += groups[:, None]
    result = lg.detect(traces, labels=groups, window=slice(20, 40))
    assert (result.leaking_samples, result.leaking_ranges) == ([30, 31, 35], [[30, 32], [35, 36]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "cmi", "order": 2}, "up to --order 1"),
        ({"test": "cmi", "null": "chi2"}, "no formula"),
        ({"bandwidth": 2}, "goes with --test cmi"),
        ({"alpha": 1}, "below 1"),
        ({"model": "hw"}, "two groups"),
    ],
)
def test_detect_rejects_conflicting_options(options, message):
    traces, groups = generate_noise(18, 50, 2)
    with pytest.raises(ValueError, match=message):
        lg.detect(traces, labels=groups, **options)
