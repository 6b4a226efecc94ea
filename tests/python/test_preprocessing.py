"""Each preprocessing stage against NumPy or SciPy, and the automatic selection."""

import leakgauge as lg
import numpy as np
import pytest
from defects import KEY, add_sine, simulate_defects
from program import run_expecting_error, run_json
from scipy import fft, signal, stats

CPU_LEVELS = ["scalar", "baseline", "avx2", "avx512"]


def generate_noise(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


@pytest.mark.parametrize("cpu", CPU_LEVELS)
@pytest.mark.parametrize(
    ("stages", "order", "cutoffs"),
    [
        ("lowpass:0.1", 4, {"lowpass": 0.1}),
        ("highpass:0.002:2", 2, {"highpass": 0.002}),
        ("bandpass:0.05:0.3:8", 8, {"highpass": 0.05, "lowpass": 0.3}),
    ],
)
def test_filters_match_scipy(cpu, stages, order, cutoffs):
    traces = (1000 + 100 * generate_noise(37, 777)).astype(np.int16)
    sections = np.vstack(
        [signal.butter(order, cutoff, kind, fs=1, output="sos") for kind, cutoff in cutoffs.items()]
    )
    padding = min(776, int(np.ceil(3 / min(cutoffs.values()))))
    expected = signal.sosfiltfilt(sections, traces.astype(float), padlen=padding)
    assert lg.preprocess(traces, stages=stages, cpu=cpu).traces == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("sample_count", [120, 131])
def test_spectrum_matches_scipy(sample_count):
    traces = 5 + generate_noise(20, sample_count)
    magnitudes = lg.preprocess(traces, stages="spectrum").traces
    padding = 2 * magnitudes.shape[1] - 2 - sample_count
    padded = np.pad(traces, ((0, 0), (0, padding)), "mean")
    assert magnitudes == pytest.approx(abs(fft.rfft(padded)), abs=1e-3)


def test_integration_splits_samples_at_fractional_boundaries():
    traces = generate_noise(9, 50)
    expected = np.repeat(traces, 2, 1)[:, 2:97].reshape(9, 19, 5).sum(2) / 2
    assert lg.preprocess(traces, stages="integrate:2.5:1").traces == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("period", [4, 7.3, 25])
def test_integration_finds_clock_period(period):
    cycles = np.arange(3000) / period
    amplitudes = np.random.default_rng(0).uniform(5, 9, (20, 751))[:, cycles.astype(int)]
    traces = amplitudes * np.exp(-4 * (cycles % 1)) + generate_noise(20, 3000) / 5
    stages = lg.preprocess(traces, stages="integrate").stages
    assert float(stages.split(":")[1]) == pytest.approx(period, rel=1e-3)
    with pytest.raises(ValueError, match="no clock line"):
        lg.preprocess(generate_noise(20, 3000), stages="integrate")


def test_normalization_removes_gain_and_offset():
    gains, offsets = np.linspace(0.5, 2, 31), np.linspace(-9, 9, 31)
    waveform = stats.zscore(generate_noise(1, 200)[0])
    result = lg.preprocess(gains[:, None] * waveform + offsets[:, None], stages="normalize")
    assert result.traces == pytest.approx(np.tile(1.25 * waveform, (31, 1)), abs=1e-4)
    assert result.features["gain"] == pytest.approx(gains / 1.25, abs=1e-5)
    assert result.features["offset"] == pytest.approx(offsets, abs=1e-5)


def test_winsorizing_clips_at_robust_deviations():
    traces = np.random.default_rng(0).standard_cauchy((201, 6))
    median = np.median(traces, 0)
    limit = 3 * stats.median_abs_deviation(traces, scale=1 / 1.4826)
    expected = np.clip(traces, median - limit, median + limit)
    assert lg.preprocess(traces, stages="winsorize:3").traces == pytest.approx(expected)


def test_detrending_matches_least_squares():
    traces, x = generate_noise(40, 300).cumsum(1), np.linspace(-1, 1, 300)
    fits = np.polynomial.polynomial.polyfit(x, (traces - traces.mean(0)).T, 5)
    expected = traces - np.polynomial.polynomial.polyval(x, fits)
    assert lg.preprocess(traces, stages="detrend:5").traces == pytest.approx(expected, abs=1e-3)


def test_component_removal_matches_svd():
    traces = generate_noise(90, 200) + generate_noise(90, 2, 1) * [9, 4] @ generate_noise(2, 200, 2)
    left, singular_values, right = np.linalg.svd(traces - traces.mean(0), full_matrices=False)
    expected = traces - left[:, :2] * singular_values[:2] @ right[:2]
    actual = lg.preprocess(traces, stages="remove-components:2").traces
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_rejection_keeps_metadata_with_its_traces(dtype):
    traces, labels = (100 * generate_noise(3000, 40)).astype(dtype), np.arange(3000) % 7
    outliers = [0, 63, 64, 1500, 2999]
    traces[outliers, 9] = 30000
    result = lg.preprocess(traces, stages="reject", labels=labels)
    assert np.array_equal(result.rows, np.delete(np.arange(3000), outliers))
    assert np.array_equal(result.traces, traces[result.rows])
    assert np.array_equal(result.labels[:, 0], labels[result.rows])
    capture = lg.info(traces, preprocess="reject").capture
    assert capture["excluded_traces"] == {"outlier": outliers}


@pytest.mark.parametrize("cpu", CPU_LEVELS)
def test_static_alignment_finds_shifts_without_arguments(cpu):
    starts = np.random.default_rng(1).integers(0, 90, 300)
    traces = generate_noise(1, 700)[0][starts[:, None] + np.arange(600)]
    result = lg.preprocess(traces + generate_noise(300, 600, 2) / 2, stages="align", cpu=cpu)
    assert np.ptp(result.features["shift"] + starts) == 0


@pytest.mark.parametrize("cpu", CPU_LEVELS)
def test_elastic_alignment_removes_inserted_samples(cpu):
    rng = np.random.default_rng(0)
    waveform = rng.integers(100, 2000, 400)
    delayed = [np.insert(waveform, rng.integers(20, 330, row % 20), 0)[:400] for row in range(45)]
    result = lg.preprocess(np.array(delayed, np.int16), stages="elastic:40", cpu=cpu)
    assert np.mean(result.traces[:, :370] == waveform[:370]) > 0.99
    assert result.features["warp stretch"][:20] == pytest.approx(np.arange(20), abs=3)


def test_stages_are_invariant_to_threads_and_memory():
    [traces], _ = simulate_defects(0, ["delays", "glitches"], 3000)
    labels, stages = np.arange(3000) % 2, "reject,align,elastic:30,highpass:0.01,normalize"
    expected = stats.ttest_ind(
        *(lambda r: [r.traces[r.labels[:, 0] == g].astype(float) for g in (0, 1)])(
            lg.preprocess(traces, stages=stages, labels=labels, threads=1)
        ),
        equal_var=False,
    ).statistic
    result = lg.detect(traces, labels=labels, preprocess=stages, threads=3, memory="2MB")
    assert result.statistic[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "names",
    [
        "jitter", "delays", "hum", "interference", "glitches", "gain", "offsets", "clock drift",
        "jitter+hum", "jitter+interference", "jitter+glitches", "jitter+offsets", "delays+hum",
        "delays+glitches", "hum+offsets", "glitches+offsets",
    ],
)  # fmt: skip
def test_automatic_selection_restores_attack(names):
    segments, plaintext = simulate_defects(len(names), names.split("+"))
    options = {"plaintext": plaintext, "key": KEY, "target": "sbox-out", "budget": 0}
    result = lg.attack(*segments, preprocess="auto", **options)
    assert result.bytes_right == 16
    assert lg.attack(*segments, **options).log2_rank > 20
    repeated = lg.attack(*segments, preprocess=result.capture["preprocess"], **options)
    assert np.array_equal(repeated.scores, result.scores)


@pytest.mark.parametrize("seed", range(4))
def test_automatic_selection_leaves_sound_captures_unchanged(seed):
    smooth_noise = signal.lfilter([1], [1, -1.6, 0.64], generate_noise(500, 600, seed))
    for traces in simulate_defects(seed, [])[0][0], generate_noise(500, 300, seed), smooth_noise:
        assert lg.preprocess(traces).stages == "none"


def test_automatic_selection_ignores_labels():
    [traces], _ = simulate_defects(0, ["jitter", "glitches"])
    results = [lg.preprocess(traces, labels=np.arange(800) % count) for count in (2, 5)]
    assert np.array_equal(results[0].traces, results[1].traces)


def test_automatic_selection_does_not_centre_a_file_per_group():
    segments = generate_noise(200, 80), generate_noise(200, 80, 1) + 3 * generate_noise(1, 80, 2)
    assert lg.preprocess(*segments, labels=np.arange(400) % 2).stages == "centre"
    assert lg.detect(*segments, labels=np.arange(400) // 200, preprocess="auto").samples == 80
    assert "centre" not in lg.preprocess(*segments, labels=np.arange(400) // 200).stages
    with pytest.raises(ValueError, match="would erase"):
        lg.detect(*segments, labels=np.arange(400) // 200, centre=True)


@pytest.mark.parametrize("seed", range(12))
def test_alignment_refuses_featureless_window(seed):
    traces = generate_noise(100, 200, seed)
    traces[:, 100:120] += seed % 3 * 4 * np.sin(np.arange(20))
    with pytest.raises(ValueError, match="no feature"):
        lg.info(traces, align=(20, 50))


def test_alignment_accepts_feature_in_strong_noise():
    starts = np.random.default_rng(1).integers(0, 40, 100)
    traces = generate_noise(1, 700)[0][starts[:, None] + np.arange(600)] + generate_noise(
        100, 600, 2
    )
    assert lg.info(traces, align=(200, 400)).deviation[100:500].mean() == pytest.approx(1, abs=0.03)


def test_resumed_state_reuses_fitted_stages(tmp_path):
    [traces], _ = simulate_defects(3, ["jitter"], 400)
    labels, state = np.arange(400) % 2, tmp_path / "state"
    lg.detect(traces[:200], labels=labels[:200], align=(100, 200), save=state)
    resumed = lg.detect(traces[200:], labels=labels[200:], resume=state)
    expected = lg.detect(traces, labels=labels, align=(100, 200))
    assert resumed.statistic == pytest.approx(expected.statistic)
    other_state = tmp_path / "other"
    lg.detect(traces[200:], labels=labels[200:], align=(100, 200), save=other_state)
    assert "fitted to different traces" in run_expecting_error("merge", state, other_state)


@pytest.mark.parametrize(
    "stages",
    ["sharpen", "lowpass", "lowpass:0.7", "lowpass:0.1:3", "align:5", "align:90:200", "elastic:0",
     "bandpass:0.2:0.1", "reject:x", "detrend:1:2", "integrate:1e9", "", ",align", "centre," * 17],
)  # fmt: skip
def test_invalid_stages_are_usage_errors(tmp_path, stages):
    np.save(tmp_path / "t.npy", generate_noise(20, 100))
    message = run_expecting_error("info", tmp_path / "t.npy", "--preprocess", stages, status=2)
    assert "--preprocess" in message


def test_report_shows_traces_before_and_after(tmp_path):
    [traces], _ = simulate_defects(0, ["jitter", "glitches"])
    np.save(tmp_path / "t.npy", traces)
    result = run_json("info", tmp_path / "t.npy", "--preprocess", "auto", "-o", tmp_path / "out")
    before, after = (np.load(tmp_path / f"out/traces_{name}.npy") for name in ("before", "after"))
    assert np.array_equal(before[-1], traces[17])
    assert after[:, 100:400].std(0).mean() < before[:-1].std(0).mean() / 4
    report = (tmp_path / "out/report.html").read_text()
    assert f"--preprocess {result['capture']['preprocess']}" in report
    assert (tmp_path / "out/preprocessing.svg").exists()


@pytest.mark.parametrize(
    ("name", "stages"),
    [("chipwhisperer-jitter", "align"), ("chipwhisperer-aes", "none"), ("des/hardware.npz", "none"),
     ("dpav2/dpa_v2_sub.ets", "none"), ("stm32-picoscope", "align"), ("ascon/masked.npz", "none")],
)  # fmt: skip
def test_automatic_selection_on_public_captures(data_directory, name, stages):
    chosen = lg.preprocess(data_directory / name).stages
    assert [stage.split(":")[0] for stage in chosen.split(",")] == [stages]


def test_device_signal_check():
    noise = generate_noise(2000, 200)
    [device], _ = simulate_defects(0, [])
    assert not lg.info(noise + 50).checks["has_device_signal"]
    for traces in device, device - device.mean(0), noise[:, :1], noise + np.arange(200) % 2 / 4:
        assert lg.info(traces).checks["has_device_signal"]


def test_evaluate_warns_of_misalignment_only_if_it_remains():
    [traces], _ = simulate_defects(0, ["jitter"], 200)
    for stages, is_reported in ("auto", False), ("none", True):
        result = lg.evaluate(traces, labels=np.arange(200) % 2, preprocess=stages)
        assert ("misaligned" in " ".join(result.warnings)) == is_reported


@pytest.mark.parametrize("cycle_count", [0.4, 23.3])
def test_waveform_under_interference_and_jitter_is_a_device_signal(cycle_count):
    rng = np.random.default_rng(0)
    [device], _ = simulate_defects(0, ["jitter"], 400)
    for traces, has_signal in (device, True), (rng.normal(0, 24, device.shape), False):
        result = lg.evaluate(add_sine(rng, traces, cycle_count), labels=rng.integers(0, 2, 400))
        assert (result.verdict_reason != "no-device-signal") == has_signal
