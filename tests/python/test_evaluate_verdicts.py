"""The verdicts and stages of evaluate, on devices that a single t-test misjudges."""

import itertools

import aes
import leakgauge as lg
import numpy as np
import pytest
from simulated_devices import generate_encryptions, simulate_device


def compute_sbox_weights(metadata):
    return np.bitwise_count(aes.SBOX[metadata["plaintext"] ^ metadata["key"]])


def get_stages(result, status):
    return {stage["name"] for stage in result.stages if stage["status"] == status}


@pytest.mark.parametrize("defects", [("jitter", "glitches"), ("hum", "gain drift")])
def test_key_is_recovered_despite_two_defects(defects):
    rng = np.random.default_rng(1)
    metadata = generate_encryptions(rng, 1200)
    traces = simulate_device(rng, compute_sbox_weights(metadata), defects, cycle_count=80)
    key = bytes(metadata.pop("key")).hex()
    result = lg.evaluate(traces, **metadata)
    assert (result.verdict, result.verdict_reason, result.attack.key) == (
        "leak",
        "key-recovered",
        key,
    )
    assert any(row.endswith(", raw") for row in result.detect.rows)


def test_expensive_stages_are_skipped_once_the_key_is_known_to_leak():
    rng = np.random.default_rng(2)
    metadata = generate_encryptions(rng, 500)
    result = lg.evaluate(simulate_device(rng, compute_sbox_weights(metadata)), **metadata)
    assert get_stages(result, "skipped") >= {"moments", "byte-distributions", "pairs"}
    assert sum(stage["alpha"] for stage in result.stages) == pytest.approx(0.05)


def test_leak_of_the_input_does_not_end_the_search_for_the_key():
    rng = np.random.default_rng(3)
    metadata = generate_encryptions(rng, 4000)
    masks = rng.integers(0, 256, (4000, 16), np.uint8)
    masked = aes.SBOX[metadata["plaintext"] ^ metadata["key"]] ^ masks
    leakage = np.bitwise_count(np.hstack([metadata["plaintext"][:, :4], masks, masked]))
    key = bytes(metadata.pop("key")).hex()
    result = lg.evaluate(simulate_device(rng, leakage, cycle_count=70, noise=0.7), **metadata)
    assert {stage["name"] for stage in result.stages if stage["leak"]} >= {"means", "pairs"}
    assert result.attack.key == key
    assert all(first < second for first, second in result.detect.leaking_pairs)


def test_running_time_leaks_although_alignment_removes_it():
    rng = np.random.default_rng(4)
    labels = rng.integers(0, 2, 3000)
    traces = simulate_device(rng, np.zeros((3000, 1)), cycle_count=80)
    starts = rng.integers(0, 30, 3000) + 3 * labels
    result = lg.evaluate(
        np.take_along_axis(traces, starts[:, None] + np.arange(280), 1), labels=labels
    )
    assert result.verdict == "leak"
    assert "shift" in result.detect.leaking_features


def test_whole_state_correlation_matches_numpy():
    rng = np.random.default_rng(5)
    metadata = generate_encryptions(rng, 500)
    states = aes.compute_states(metadata["plaintext"], metadata["key"])
    distances = np.stack([np.bitwise_count(a ^ b).sum(1) for a, b in itertools.pairwise(states)], 1)
    traces = simulate_device(rng, distances[:, [4]], cycle_count=8, noise=10)
    result = lg.evaluate(traces, **metadata, preprocess="none", budget=0)
    row = result.detect.rows.index("correlation, whole state")
    sample = np.nanargmin(result.detect.log10_p[row])
    assert result.verdict == "leak"
    assert sample in result.detect.leaking_samples
    expected = np.corrcoef(traces[:, sample], distances[:, 4])[0, 1]
    assert result.detect.statistic[row, sample] == pytest.approx(expected)


def test_disconnected_probe_is_inconclusive_unless_the_traces_were_centred():
    rng = np.random.default_rng(6)
    traces, labels = rng.normal(3, 1, (2000, 150)), rng.integers(0, 2, 2000)
    result = lg.evaluate(traces, labels=labels, alpha=1e-3)
    assert (result.verdict, result.verdict_reason) == ("inconclusive", "no-device-signal")
    assert (
        lg.evaluate(traces - traces.mean(0), labels=labels, alpha=1e-3).verdict == "no-leak-found"
    )
    assert lg.detect(traces, labels=labels, alpha=1e-3).verdict == "no-leak-found"


def test_plaintexts_one_row_late_are_inconclusive():
    rng = np.random.default_rng(7)
    metadata = generate_encryptions(rng, 800)
    traces = simulate_device(rng, compute_sbox_weights(metadata)[:, :2], cycle_count=10)
    result = lg.evaluate(traces, plaintext=np.roll(metadata["plaintext"], 1, 0), alpha=1e-3)
    assert (result.verdict_reason, result.detect.label_shift) == ("labels-shifted", 1)


@pytest.mark.parametrize(("effect", "verdict"), [(0, "inconclusive"), (1, "leak")])
def test_groups_in_blocks_with_gain_drift(effect, verdict):
    rng = np.random.default_rng(8)
    labels = np.repeat([0, 1], 1500)
    traces = simulate_device(rng, effect * labels[:, None], ["gain drift"])
    assert lg.evaluate(traces, labels=labels, alpha=0.01).verdict == verdict
