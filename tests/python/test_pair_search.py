"""detect --search-pairs: power against masked devices, and the false positive rate."""

import leakgauge as lg
import numpy as np
import pytest
from aes import HW, SBOX
from program import CPU_LEVELS, run_expecting_error, run_json
from scipy import stats

KEY = np.arange(16, dtype=np.uint8) * 7


def search_pairs(traces, **options):
    return lg.run("detect", traces, search_pairs=True, **{"alpha": 0.001, **options})


def simulate_masked_value(rng, values, sample_count, positions, sigma=1.0):
    """Return noise in which two shares of `values` (traces x bytes) leak at `positions`."""
    masks = rng.integers(256, size=values.shape, dtype=np.uint8)
    traces = rng.normal(0, sigma, (len(values), sample_count))
    for position, share in zip(positions, (masks, masks ^ values), strict=True):
        traces[:, position] += HW[share].sum(1)
    return traces


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
def test_keyed_z_matches_product_correlation(cpu_level):
    rng = np.random.default_rng(0)
    plaintext = rng.integers(256, size=(3001, 16), dtype=np.uint8)
    values = SBOX[plaintext ^ KEY].astype(np.uint8)[:, [5]]
    traces = simulate_masked_value(rng, values, 150, (17, 140))
    result = search_pairs(traces, plaintext=plaintext, key=KEY, window=(3, 150), cpu=cpu_level)
    centred = traces - traces.mean(0)
    correlation = stats.pearsonr(centred[:, 17] * centred[:, 140], HW[values[:, 0]])[0]
    leak = result.pair_search["leaks"][0]
    assert result.leaking_pairs == [[17, 140]]
    assert (leak["model"], leak["byte"], leak["keyed"]) == ("weight of sbox-out 5", 5, True)
    assert leak["z"] == pytest.approx(correlation * np.sqrt(3001), rel=0.02)
    assert result.pair_map[14, 137] == pytest.approx(abs(leak["z"]), rel=0.01)


@pytest.mark.parametrize("has_key_per_trace", [False, True])
def test_search_needs_no_fixed_key(has_key_per_trace):
    rng = np.random.default_rng(1)
    plaintext, keys = rng.integers(256, size=(2, 6000, 16), dtype=np.uint8)
    values = SBOX[plaintext ^ (keys if has_key_per_trace else KEY)].astype(np.uint8)
    traces = simulate_masked_value(rng, values[:, [9]], 40, (3, 30))
    result = search_pairs(traces, plaintext=plaintext, key=keys if has_key_per_trace else None)
    expected = "weight of sbox-out 9" if has_key_per_trace else "value of plaintext 9"
    assert result.leaking_pairs == [[3, 30]]
    assert result.pair_search["leaks"][0]["model"] == expected


@pytest.mark.parametrize(
    ("first", "end", "mask", "model"),
    [
        (3, 4, 0x10, "bit 4 of plaintext 3"),
        (4, 8, 0xFF, "weight of plaintext 4-7"),
        (8, 16, 0x55, "weight of even bits of plaintext 8-15"),
    ],
)
def test_bits_and_words_of_unknown_cipher_are_found(first, end, mask, model):
    rng = np.random.default_rng(2)
    plaintext = rng.integers(256, size=(8000, 16), dtype=np.uint8)
    masks = rng.integers(256, size=(8000, end - first), dtype=np.uint8)
    traces = rng.normal(0, 0.5, (8000, 20))
    traces[:, 2] += HW[masks & mask].sum(1)
    traces[:, 11] += HW[(masks ^ plaintext[:, first:end]) & mask].sum(1)
    leak = search_pairs(traces, plaintext=plaintext).pair_search["leaks"][0]
    assert (leak["samples"], leak["model"]) == ([2, 11], model)


@pytest.mark.parametrize("has_clock", [False, True])
def test_reduced_traces_report_exact_samples(has_clock):
    rng = np.random.default_rng(3)
    groups = np.arange(4000) // 2000
    values = (rng.integers(256, size=(4000, 1)) * groups[:, None]).astype(np.uint8)
    traces = simulate_masked_value(rng, values, 600, (101, 467), 0.7)
    traces += has_clock * 30 * np.resize([0, 0, 0.1, 0.3, 0.6, 1], 600)
    result = search_pairs(traces.astype("f4"), labels=groups, pair_cost=1e8, threads=3)
    coverage = result.pair_search
    assert result.leaking_pairs == [[101, 467]]
    assert coverage["clocked"] == has_clock
    assert coverage["points"] <= 150
    assert coverage["cost"] <= 1.01e8
    assert "would cost" in " ".join(result.to_dict()["summary"]["verdict"])
    single_thread = search_pairs(traces.astype("f4"), labels=groups, pair_cost=1e8, threads=1)
    assert single_thread.pair_search == coverage


def test_max_distance_limits_pairs():
    rng = np.random.default_rng(4)
    groups = rng.integers(2, size=2000)
    values = (rng.integers(256, size=(2000, 1)) * groups[:, None]).astype(np.uint8)
    traces = simulate_masked_value(rng, values, 400, (120, 270))
    assert search_pairs(traces, labels=groups, max_distance=150).leaking_pairs == [[120, 270]]
    result = search_pairs(traces, labels=groups, max_distance=149)
    assert result.verdict == "no-leak-found"
    assert result.pair_search["pairs"] == sum(400 - distance for distance in range(1, 150))


def test_outliers_and_first_order_leaks_do_not_hide_or_add_pairs():
    rng = np.random.default_rng(5)
    plaintext = rng.integers(256, size=(5000, 16), dtype=np.uint8)
    traces = simulate_masked_value(rng, SBOX[plaintext ^ KEY].astype(np.uint8)[:, :1], 30, (5, 20))
    traces[::500] = 1e6 * rng.normal(size=(10, 30))
    traces[:, [10, 11]] += HW[plaintext[:, [3]]]
    traces[:, 25] = 7
    assert search_pairs(traces, plaintext=plaintext, key=KEY).leaking_pairs == [[5, 20]]


NOISE = {
    "heavy-tailed": lambda rng, shape: rng.standard_t(2, shape),
    "correlated": lambda rng, shape: rng.exponential(size=shape).cumsum(1),
    "common scale": lambda rng, shape: rng.normal(size=shape) * rng.lognormal(size=(shape[0], 1)),
    "sparse": lambda rng, shape: 1.0 * (rng.random(shape) < 0.03),
}


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("classes", ["small group", "plaintext"])
def test_false_positive_rate_is_at_most_alpha(noise, classes):
    rng, alarm_count = np.random.default_rng(6), 0
    for _ in range(50):
        metadata = (
            {"labels": (rng.random(800) < 0.05).astype(int)}
            if classes == "small group"
            else {"plaintext": rng.integers(256, size=(800, 2), dtype=np.uint8)}
        )
        alarm_count += search_pairs(NOISE[noise](rng, (800, 48)), alpha=0.05, **metadata).leak
    assert alarm_count <= 6


def test_constant_labels_are_inconclusive_and_unused_options_are_refused(tmp_path):
    traces = np.random.default_rng(7).normal(size=(100, 5))
    assert search_pairs(traces, labels=np.zeros(100, int)).verdict == "inconclusive"
    assert search_pairs(0 * traces, labels=np.arange(100) % 2).verdict == "inconclusive"
    np.savez(path := tmp_path / "capture.npz", traces=traces, labels=np.arange(100) % 2)
    assert "--order" in run_expecting_error(
        "detect", path, "--search-pairs", "--order", 2, status=2
    )
    run_json("detect", path, "--search-pairs", "-o", tmp_path / "result")
    assert (tmp_path / "result" / "pairs.svg").exists()


def test_masked_ascon_leaks_in_known_pair(data_directory):
    path = data_directory / "ascon" / "masked.npz"
    result = run_json("detect", path, "--plaintext", f"{path}:nonce", "--search-pairs")
    assert [185, 206] in result["leaking_pairs"]
    assert result["pair_search"]["leaks"][0]["z"] == pytest.approx(-15, abs=0.3)
