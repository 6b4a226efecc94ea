"""The evaluate command, on real and simulated captures."""

import resource

import leakgauge as lg
import numpy as np
import pytest
from program import PROGRAM, run_expecting_error, run_json, run_program

DPA_KEY = "0000000000000003243f6a8885a308d3"


def test_evaluate_recovers_dpav2_key_with_defaults(data_directory):
    file = data_directory / "dpav2/dpa_v2_sub.ets"
    result = run_json("evaluate", file)
    assert result["detect"]["leak"]
    assert 49 in result["detect"]["leaking_samples"]
    attack = result["attack"]
    assert (attack["key"], attack["key_verified"], attack["target"]) == (
        DPA_KEY,
        True,
        "last-round-xor",
    )
    curve = result["ge"]["curve"]
    assert curve[0]["log2_ge"] > 120 > 20 > curve[-1]["log2_ge"]
    assert curve[-1]["log2_median_rank"] < 10
    assert curve[0]["success_rate"] == 0
    lines = run_program("evaluate", file).stdout.splitlines()
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 100


def test_evaluate_finds_no_leak_with_unrelated_plaintexts(data_directory):
    traces = np.load(next(data_directory.glob("chipwhisperer-aes/*/traces/*traces.npy")))[:50]
    rng = np.random.default_rng(0)
    for trace_count, key in [(20, bytes(16)), (50, bytes(16)), (20, None), (50, None)]:
        assert not lg.evaluate(
            traces[:trace_count], plaintext=rng.integers(0, 256, (trace_count, 16)), key=key
        ).leak


@pytest.mark.parametrize("target", ["sbox-out", "last-round", "last-round-xor"])
def test_evaluate_infers_target_and_key(tmp_path, target):
    simulation = lg.simulate(tmp_path / "s.npy", traces=2000, samples=40, snr=0.5, target=target)
    (tmp_path / "s_key.npy").unlink()
    result = lg.evaluate(tmp_path / "s.npy", alpha=1e-3)
    assert (result.attack.key, result.attack.target, result.ge.template.target) == (
        simulation.key,
        target,
        target,
    )
    assert result.detect.leaking_samples == simulation.leaking_samples
    assert result.ge.log2_ge[-1] < 1


@pytest.mark.parametrize("with_labels", [True, False])
def test_evaluate_stops_after_detection_for_fixed_vs_random(tmp_path, with_labels):
    simulation = lg.simulate(
        tmp_path / "s.npy", shares=2, fixed_vs_random=True, samples=40, byte=[0, 1]
    )
    if not with_labels:
        (tmp_path / "s_labels.npy").unlink()
    result = run_json("evaluate", tmp_path / "s.npy", "--alpha", 1e-3)
    assert result["detect"]["leaking_samples"] == simulation.leaking_samples
    assert [row.split(",")[0] for row in result["detect"]["rows"]] == [
        "t order 1",
        "t order 2",
        "cmi",
    ]
    assert result["detect"]["tests"] == 3 * 40
    assert result["attack"] is result["ge"] is None
    assert any("fixed-vs-random" in warning for warning in result["warnings"])
    assert run_program("evaluate", tmp_path / "s.npy", "--fail-on-leak").returncode == 3


def test_evaluate_handles_capture_without_leak_or_key(tmp_path):
    lg.simulate(tmp_path / "s.npy", leakage="none", traces=1000, samples=20)
    (tmp_path / "s_key.npy").unlink()
    result = lg.evaluate(tmp_path / "s.npy")
    assert not result.leak
    assert (result.attack.key_verified, result.attack.bytes_standing_out, result.ge) == (
        False,
        0,
        None,
    )
    assert any("pass --key" in warning for warning in result.warnings)
    assert "secure" not in repr(result)


@pytest.mark.parametrize(
    ("model", "traces"),
    [("hw", 600), ("weighted", 600), ("toggle", 600), ("zero", 2500), ("variance", 20_000)],
)
def test_evaluate_detects_each_leakage_model_from_plaintext(tmp_path, model, traces):
    simulation = lg.simulate(tmp_path / "s.npy", leakage=model, traces=traces, samples=3, byte=5)
    result = lg.evaluate(
        np.load(tmp_path / "s.npy"), plaintext=np.load(tmp_path / "s_plaintext.npy"), alpha=0.01
    )
    assert result.detect.leaking_samples == simulation.leaking_samples


def test_evaluate_lists_ciphertext_warning_first(tmp_path):
    lg.simulate(tmp_path / "s.npy", traces=300, samples=16)
    np.save(tmp_path / "s_ciphertext.npy", np.roll(np.load(tmp_path / "s_ciphertext.npy"), 1, 0))
    assert "ciphertext" in run_json("evaluate", tmp_path / "s.npy")["warnings"][0]


def test_evaluate_rejects_missing_truncated_or_mismatched_files(tmp_path):
    file = tmp_path / "s.npy"
    assert "s.npy" in run_expecting_error("evaluate", file)
    lg.simulate(file, traces=100, samples=16)
    np.save(tmp_path / "short.npy", np.zeros((99, 16), np.uint8))
    message = run_expecting_error("evaluate", file, "--plaintext", tmp_path / "short.npy")
    assert "100" in message
    assert "99" in message
    file.write_bytes(file.read_bytes()[:-1000])
    assert "--first 84" in run_expecting_error("evaluate", file)
    np.save(tmp_path / "bare.npy", np.zeros((10, 3)))
    assert "pass --labels" in run_expecting_error("evaluate", tmp_path / "bare.npy")


@pytest.mark.skipif("asan" in PROGRAM, reason="the sanitizer reserves terabytes")
def test_evaluate_streams_capture_larger_than_heap_limit(tmp_path):
    file = tmp_path / "s.npy"
    simulation = lg.simulate(file, traces=100_000, samples=2000, fixed_vs_random=True, byte=0)
    assert file.stat().st_size > 8e8

    def set_heap_limit():
        resource.setrlimit(resource.RLIMIT_DATA, (200_000_000, 200_000_000))

    result = run_json(
        "evaluate",
        file,
        "--memory",
        "100MB",
        "--threads",
        2,
        "--alpha",
        1e-3,
        preexec_fn=set_heap_limit,
    )
    assert result["detect"]["leaking_samples"] == simulation.leaking_samples
    file.unlink()
