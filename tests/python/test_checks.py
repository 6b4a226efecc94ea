"""Capture integrity checks and preprocessing."""

import aes
import leakgauge as lg
import numpy as np
import pytest
from program import run_json

KEY = bytes(range(16))


def generate_noise(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


@pytest.fixture(name="run_on_arrays")
def create_array_runner(tmp_path):
    def run_on_arrays(command, *segments, options=(), **metadata):
        arguments = []
        for name, array in [*enumerate(segments), *metadata.items()]:
            np.save(tmp_path / f"{name}.npy", array)
            arguments += [f"--{name}"] * (name in metadata) + [tmp_path / f"{name}.npy"]
        result = run_json(command, *arguments, *options)
        return result | {"text": " ".join(result["warnings"])}

    return run_on_arrays


@pytest.mark.parametrize("seed", range(6))
def test_info_reports_no_warning_for_valid_capture(run_on_arrays, seed):
    traces = (
        (generate_noise(2000, [1, 3, 300][seed % 3], seed) * [2, 20][seed % 2]).round().astype("i2")
    )
    labels = np.random.default_rng(seed).integers(0, 2, 2000)
    assert run_on_arrays("info", traces[:900], traces[900:], labels=labels)["warnings"] == []


def test_detect_counts_duplicate_traces(run_on_arrays):
    base = np.array([1, 2, 3, 4, 3, 4, 5, 6])
    result = run_on_arrays("detect", *[base] * 5, labels=np.tile(np.arange(8) // 4, 5))
    assert "32 of 40 traces are duplicates" in result["text"]
    traces = generate_noise(500, 200)
    traces[:, 80:120] = 0
    traces[[77, 300]] = traces[3]
    assert run_on_arrays("detect", traces, labels=np.arange(500) % 2)["capture"]["duplicates"] == 2


def test_detect_warns_of_sorted_labels(run_on_arrays):
    result = run_on_arrays("detect", np.arange(200), labels=np.arange(200) // 100)
    assert "follows recording order" in result["text"]


def test_detect_warns_of_ciphertext_mismatch(run_on_arrays):
    plaintext = np.random.default_rng(0).integers(0, 256, (100, 16), np.uint8)
    ciphertext = aes.encrypt_blocks(plaintext, KEY)

    def get_warning_text(stored_ciphertext):
        metadata = {
            "plaintext": plaintext,
            "ciphertext": stored_ciphertext,
            "labels": np.arange(100) % 2,
        }
        return run_on_arrays(
            "detect", generate_noise(100, 9), options=["--key", KEY.hex()], **metadata
        )["text"]

    assert "mismatch" not in get_warning_text(ciphertext)
    assert "one row late" in get_warning_text(np.roll(ciphertext, 1, axis=0))
    ciphertext[99] = 0
    assert "(row 99)" in get_warning_text(ciphertext)


def test_info_reports_clipping_only_inside_window(run_on_arrays):
    traces = (2000 + 100 * generate_noise(100, 20)).astype(np.uint16)
    traces[:30, 10] = 4095
    assert (
        "30% clipped at sample 10"
        in run_on_arrays("info", traces, options=["--window", "5:"])["text"]
    )
    assert run_on_arrays("info", traces, options=["--window", "0:10"])["warnings"] == []


def test_info_reports_zero_traces_constant_and_non_finite_samples(run_on_arrays, tmp_path):
    traces = generate_noise(60, 300) + 1e6
    traces[50], traces[:, 4], traces[[0, 9], 280] = 0, 0, np.inf
    checks = run_on_arrays("info", traces, options=["-o", tmp_path / "out"])["checks"]
    assert (checks["zero_traces"], checks["constant_samples"]) == (1, [4])
    assert (checks["non_finite_values"], checks["non_finite_samples"]) == (2, [280])
    finite = np.ma.masked_invalid(traces)
    assert np.allclose(np.load(tmp_path / "out/mean.npy"), finite.mean(0))
    assert np.allclose(np.load(tmp_path / "out/deviation.npy"), finite.std(0, ddof=1))


def test_segment_offsets_are_reported_and_removed_by_centring(run_on_arrays, tmp_path):
    segments = [generate_noise(100, 12, index) + 5 * index for index in range(3)]
    assert "--centre" in run_on_arrays("detect", *segments, labels=np.arange(300) % 2)["text"]
    options = ["--centre", "--average", 3, "--window", "1:11", "-o", tmp_path / "out"]
    assert run_on_arrays("info", *segments, options=options)["warnings"] == []
    centred = (
        np.vstack([segment - segment.mean(0) for segment in segments])[:, 1:10]
        .reshape(300, 3, 3)
        .mean(2)
    )
    assert np.allclose(np.load(tmp_path / "out/deviation.npy"), centred.std(0, ddof=1))


def test_misalignment_is_reported_and_corrected(run_on_arrays, tmp_path):
    wave = generate_noise(1, 700)[0]
    shifts = [0, *np.random.default_rng(1).integers(-30, 30, 39)]
    traces = np.array([np.roll(wave, shift) for shift in shifts])
    traces[7, 230] = np.inf
    assert run_on_arrays("info", traces)["checks"]["misaligned"]
    options = ["--align", "200:300", "--window", "50:650", "-o", tmp_path / "out"]
    assert not run_on_arrays("info", traces, options=options)["checks"]["misaligned"]
    assert np.allclose(np.load(tmp_path / "out/mean.npy"), wave[50:650])


@pytest.mark.parametrize("cpu", ["scalar", "baseline", "avx2", "avx512"])
@pytest.mark.parametrize("width", [7, 301, 1500])  # width 1500 uses the FFT path
def test_alignment_corrects_known_shifts(cpu, width):
    rng = np.random.default_rng(0)
    shifts, groups = rng.integers(0, 200, 30), np.arange(30) % 2
    traces = rng.normal(size=4200)[shifts[:, None] + np.arange(4000)]
    traces += 1e-4 * rng.normal(size=traces.shape)
    aligned = np.take_along_axis(traces, (shifts[0] - shifts)[:, None] + np.arange(500, 600), 1)
    result = lg.detect(traces, labels=groups, align=(1000, 1000 + width), window="500:600", cpu=cpu)
    assert result.difference[0] == pytest.approx(aligned[::2].mean(0) - aligned[1::2].mean(0))


def test_clipping_is_found_below_an_outlier_elsewhere(run_on_arrays):
    traces = np.minimum(20 * generate_noise(400, 30) + 90 * (np.arange(30) == 8), 95).astype("i2")
    traces[5, 22] = 400
    assert run_on_arrays("info", traces)["checks"]["clipped_samples"] == [8]


def test_timings_at_their_minimum_are_not_clipped(run_on_arrays):
    rng = np.random.default_rng(0)
    timings = 80 + (rng.random(9000) < 0.05) * rng.integers(1, 200, 9000)
    assert run_on_arrays("info", timings)["warnings"] == []


@pytest.mark.parametrize("seed", range(4))
def test_coarse_correlated_traces_are_not_duplicates(run_on_arrays, seed):
    mean_trace = np.random.default_rng(seed).uniform(50, 60, 70)
    traces = mean_trace + generate_noise(3000, 1, seed) + generate_noise(3000, 70, seed) / 20
    traces = traces.round().astype("u1")
    assert len(np.unique(traces, axis=0)) < 2900
    assert run_on_arrays("info", traces)["capture"]["duplicates"] == 0
    assert run_on_arrays("info", traces, traces)["capture"]["duplicates"] >= 3000
