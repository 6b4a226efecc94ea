"""Attacks without a template, against NumPy."""

import pickle
import subprocess

import aes
import leakgauge as lg
import numpy as np
import program
import pytest
import simulated_captures
from simulated_captures import KEY

TARGETS = ["sbox-out", "last-round", "last-round-xor", "sbox-out-xor"]


def run_attack(capture, **options):
    return lg.run("attack", capture.traces, **capture.get_texts(), **options)


def compute_correlations(models, traces):
    """Return Pearson correlations as candidates x samples."""
    models, traces = (x - x.mean(0) for x in (models.astype(float), traces.astype(float)))
    return models.T @ traces / np.outer(*(np.linalg.norm(x, axis=0) for x in (models, traces)))


def compute_candidate_intermediates(capture, target, byte):
    return simulated_captures.compute_candidate_intermediates(
        target, capture.plaintext, capture.ciphertext, byte
    )


@pytest.mark.parametrize("method", ["cpa", "dom", "lra", "mia"])
@pytest.mark.parametrize("target", TARGETS)
def test_attack_recovers_key_for_each_method(method, target):
    result = run_attack(
        simulated_captures.simulate_capture(900, 0.7, target),
        method=method,
        target=target,
        budget=0,
    )
    assert result.key == KEY.hex()
    assert result.key_verified is True
    assert result.bytes_standing_out == 16
    assert [byte["sample"] for byte in result.bytes] == list(range(2, 18))
    assert bytes(result.scores.argmax(1).tolist()).hex() == result.subkeys


@pytest.mark.parametrize("cpu_level", program.CPU_LEVELS)
@pytest.mark.parametrize("target", ["sbox-out", "last-round-xor"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "f4", ">f8"])
def test_cpa_matches_pearson_r_on_odd_sizes_and_extreme_values(cpu_level, target, dtype):
    capture = simulated_captures.simulate_capture(701, target=target, samples=67)
    limits = np.iinfo(dtype if dtype[0] in "iu" else "i2")
    capture.traces = np.clip(capture.traces * limits.max / 4, limits.min, limits.max).astype(dtype)[
        :, 1:
    ]
    capture.plaintext[:600, 5] = capture.ciphertext[:600, 5] = (
        7  # one class far larger than the rest
    )
    result = run_attack(capture, target=target, byte="0,5,11", cpu=cpu_level)
    for row, byte in enumerate([0, 5, 11]):
        expected = compute_correlations(
            aes.HW[compute_candidate_intermediates(capture, target, byte)], capture.traces
        )
        np.testing.assert_allclose(result.guess_statistic[row], expected, atol=1e-11)
        np.testing.assert_allclose(result.scores[row], -350 * np.log1p(-(expected**2).max(1)))


@pytest.mark.parametrize("target", ["sbox-out", "last-round-xor"])
def test_models_and_methods_match_numpy_reference(target):
    capture = simulated_captures.simulate_capture(400, target=target)
    values, traces = compute_candidate_intermediates(capture, target, 3), capture.traces
    bits = simulated_captures.unpack_bits(values)

    def compute_statistic(**options):
        return run_attack(capture, target=target, byte=3, **options).guess_statistic[0]

    def compute_mean_difference(ones):
        return np.array([traces[one].mean(0) - traces[~one].mean(0) for one in ones.T == 1])

    def compute_r_squared(candidate):
        design = bits[:, candidate] - bits[:, candidate].mean(0)
        return (design @ np.linalg.solve(design.T @ design, design.T @ traces)).var(0) / traces.var(
            0
        )

    assert_allclose = np.testing.assert_allclose
    assert_allclose(compute_statistic(model="id"), compute_correlations(values, traces), atol=1e-11)
    assert_allclose(
        compute_statistic(model="bit6"), compute_correlations(bits[..., 6], traces), atol=1e-11
    )
    assert_allclose(
        compute_statistic(method="dom", model="bit2"),
        compute_mean_difference(bits[..., 2]),
        atol=1e-11,
    )
    assert_allclose(
        compute_statistic(method="dom"),
        sum(compute_mean_difference(bits[..., i]) for i in range(8)),
        atol=1e-10,
    )
    assert_allclose(
        compute_statistic(method="lra"),
        [compute_r_squared(candidate) for candidate in range(256)],
        atol=1e-11,
    )


@pytest.mark.parametrize("cpu_level", program.CPU_LEVELS)
@pytest.mark.parametrize("target", ["sbox-out", "last-round-xor"])
def test_mia_matches_mutual_information_of_eight_quantile_bins(cpu_level, target):
    capture = simulated_captures.simulate_capture(800, target=target)
    capture.traces = capture.traces.argsort(0).argsort(0)
    result = run_attack(capture, target=target, byte=1, method="mia", cpu=cpu_level)
    classes = aes.HW[compute_candidate_intermediates(capture, target, 1)]
    for sample in [0, 3, 20]:
        bins = capture.traces[:, sample] // 100
        joint = np.array([np.bincount(8 * c + bins, minlength=72) for c in classes.T]) / 800
        joint = joint.reshape(256, 9, 8)
        ratio = joint * 8 / np.maximum(joint.sum(2, keepdims=True), 1e-9)
        expected = (joint * np.log2(np.where(joint > 0, ratio, 1))).sum((1, 2))
        np.testing.assert_allclose(result.guess_statistic[0, :, sample], expected, atol=2e-6)


def simulate_masked_capture(trace_count, target="sbox-out", samples=36):
    capture = simulated_captures.simulate_capture(
        trace_count, 0.5, target, samples=samples, leak=np.zeros(256)
    )
    masks = np.random.default_rng(1).integers(0, 256, (trace_count, 16))
    capture.traces[:, 2:34] += aes.HW[np.hstack([masks, masks ^ capture.values])]
    return capture


def test_cpa2_recovers_masked_key_where_cpa_fails():
    capture = simulate_masked_capture(3000)
    first = run_attack(capture, target="sbox-out", budget=1000)
    assert first.bytes_standing_out == 0
    assert first.summary["verdict"][0].startswith("No guess stands out")
    second = run_attack(capture, method="cpa2", budget=0)
    assert (second.key, second.key_verified, second.bytes_standing_out) == (KEY.hex(), True, 16)
    assert (second.bytes[4]["sample"], second.bytes[4]["second_sample"]) == (6, 22)


@pytest.mark.parametrize(("target", "memory"), [("sbox-out", "3MB"), ("last-round-xor", "20MB")])
def test_cpa2_matches_centred_product_correlation_under_memory_limit(target, memory):
    capture = simulate_masked_capture(500, target, samples=70)
    capture.traces += 1000
    centred = capture.traces - capture.traces.mean(0)
    x, y = np.triu_indices(70)
    expected = compute_correlations(
        aes.HW[compute_candidate_intermediates(capture, target, 1)], centred[:, x] * centred[:, y]
    )
    for limit in [None, memory]:
        result = run_attack(capture, method="cpa2", target=target, byte=1, memory=limit)
        np.testing.assert_allclose(result.guess_statistic[0], expected, atol=1e-8)
        np.testing.assert_array_equal(result.pairs, np.c_[x, y])


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_cpa_keeps_accuracy_with_large_offset(dtype):
    traces = np.tile(30000 + np.array([1, 3, 2, 4]), 10000).astype(dtype)[:, None]
    inputs = np.tile(np.arange(4, dtype=np.uint8), 10000)[:, None]
    result = lg.run("attack", traces, plaintext=inputs, target="sbox-in", model="id")
    assert result.guess_statistic[0, 0, 0] == pytest.approx(0.8, abs=1e-9)


def test_sbox_input_target_ties_complementary_candidates():
    inputs = np.arange(256, dtype=np.uint8)[:, None]
    result = lg.run("attack", aes.HW[inputs ^ 0x2B], plaintext=inputs, target="sbox-in")
    assert result.guess_statistic[0, [0x2B, 0xD4], 0] == pytest.approx([1, -1])
    assert (result.subkeys, result.bytes[0]["tied_with"]) == ("2b", [0xD4])
    assert result.scores[0, 0x2B] == result.scores[0, 0xD4]
    assert result.bytes[0]["stands_out"]
    assert "tie" in result.warnings[0]


def test_key_enumeration_resolves_ties():
    capture = simulated_captures.simulate_capture(300, target="sbox-in", leak=-aes.HW)
    result = run_attack(capture, target="sbox-in")
    assert (result.key, result.key_verified) == (KEY.hex(), True)
    assert 1 < result.keys_tried <= 2**16


@pytest.mark.parametrize(
    ("method", "trace_count"),
    [("cpa", 30), ("cpa", 500), ("dom", 40), ("lra", 50), ("mia", 200), ("cpa2", 60)],
)
def test_attack_p_values_are_calibrated_on_noise(method, trace_count):
    samples, p_values = (8 if method in ("mia", "cpa2") else 100), []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        inputs = rng.integers(0, 256, (trace_count, 16), np.uint8)
        result = lg.run(
            "attack", rng.normal(size=(trace_count, samples)), plaintext=inputs, method=method
        )
        p_values += [10 ** byte["log10_p"] for byte in result.bytes]
    false_positive_rate = np.mean(np.array(p_values) < 0.1)
    assert false_positive_rate < 0.15
    assert false_positive_rate > 0.04 or method in ("mia", "cpa2")


@pytest.mark.parametrize("method", ["cpa", "dom", "lra", "mia"])
def test_plaintext_leak_yields_no_significant_subkey(method):
    capture = simulated_captures.simulate_capture(30000, 0.3, leak=np.zeros(256))
    capture.traces[:, :16] += aes.HW[capture.plaintext]
    assert run_attack(capture, target="sbox-out", method=method, budget=0).bytes_standing_out == 0


def test_constant_input_byte_is_marked_unattackable():
    capture = simulated_captures.simulate_capture(200)
    capture.plaintext[:, 7] = 0x42
    capture.traces[:, 0], capture.traces[5:50, 1] = 3, np.inf
    result = lg.run("attack", capture.traces, plaintext=capture.plaintext)
    assert [byte["attackable"] for byte in result.bytes] == [byte != 7 for byte in range(16)]
    assert (result.bytes_standing_out, result.key_verified) == (15, None)
    assert "byte 7 cannot be attacked: the input never varies" in result.warnings
    assert (result.constant_samples, result.non_finite_samples) == ([0], [1])
    assert np.ptp(result.scores[7]) == 0


@pytest.mark.parametrize("cpu_level", ["scalar", "avx512"])
@pytest.mark.parametrize("target", ["sbox-out", "last-round"])
def test_key_enumeration_count_matches_estimated_rank(cpu_level, target):
    capture = simulated_captures.simulate_capture(62, 2, target, seed=3)
    result = run_attack(capture, target=target, key=KEY.hex(), cpu=cpu_level)
    assert result.bytes_right < 16
    assert (result.key, result.key_verified) == (KEY.hex(), True)
    assert result.log2_rank_low - 3.5 < np.log2(result.keys_tried) < result.log2_rank_high + 3.5
    sufficient_result = run_attack(
        capture, target=target, budget=int(2 ** (result.log2_rank_high + 0.5))
    )
    assert sufficient_result.key_verified is True
    insufficient_budget = int(2 ** (result.log2_rank_low - 0.5))
    insufficient_result = run_attack(capture, target=target, budget=insufficient_budget)
    assert (insufficient_result.key_verified, insufficient_result.keys_tried) == (
        False,
        insufficient_budget,
    )


@pytest.mark.parametrize("target", ["sbox-out", "last-round", "last-round-xor"])
@pytest.mark.parametrize("length", [24, 32])
def test_attack_recovers_long_keys_from_two_rounds(target, length):
    key = bytes(range(100, 100 + length))
    capture = simulated_captures.simulate_capture(300, target=target, key=key)
    for key_options in [{}, {"key_size": 8 * length}, {"key": key.hex()}]:
        result = run_attack(capture, target=target, budget=100, **key_options)
        assert (result.key, result.key_verified) == (key.hex(), True)
    assert result.inner["bytes_right"] == 16


def simulate_4bit_cipher():
    sbox = np.random.default_rng(4).permutation(16)
    table = sbox[np.arange(16)[:, None] ^ np.arange(16)]
    rng = np.random.default_rng(5)
    inputs = rng.integers(0, 16, (2000, 3), np.uint8)
    return table, inputs, aes.HW[table[inputs, [3, 9, 14]]] + rng.normal(size=(2000, 3))


@pytest.mark.parametrize("source", ["plaintext", "labels"])
def test_attack_accepts_custom_intermediate_table(source):
    table, inputs, traces = simulate_4bit_cipher()
    options = {source: inputs, "intermediates": table, "key": "03090e"}
    result = lg.run("attack", traces, **options)
    assert (result.subkeys, result.bytes_right) == ("03090e", 3)
    expected = compute_correlations(aes.HW[table[inputs[:, 1]]], traces)
    np.testing.assert_allclose(result.guess_statistic[1], expected, atol=1e-11)
    for method in ["dom", "mia", "template"]:
        assert lg.run("attack", traces, method=method, **options).subkeys == "03090e"
    inputs[70, 2] = 16
    with pytest.raises(ValueError, match="row 70 holds 16"):
        lg.run("attack", traces, **options)


def test_cpa_state_keeps_intermediate_table_after_invalid_batch():
    table, inputs, traces = simulate_4bit_cipher()
    cpa = lg.Cpa(intermediates=table).update(traces[:900], labels=inputs[:900])
    with pytest.raises(ValueError, match="from 0 to 15"):
        cpa.update(traces[900:], labels=inputs[900:] + 1)
    resumed = pickle.loads(pickle.dumps(cpa)).update(traces[900:], labels=inputs[900:])
    expected = lg.run("attack", traces, labels=inputs, intermediates=table)
    np.testing.assert_allclose(resumed.result().scores, expected.scores)


@pytest.mark.parametrize("method", ["cpa", "template"])
def test_attack_rereads_piped_input_to_select_target(tmp_path, method):
    path, *metadata_arguments = simulated_captures.save_capture(
        tmp_path, simulated_captures.simulate_capture(600, target="last-round"), key=True
    )
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        options = ["--method", method, "--budget", 0]
        result = program.run_json("attack", "-", *metadata_arguments, *options, stdin=cat.stdout)
    assert (result["target"], result["key_verified"]) == ("last-round", True)


@pytest.mark.parametrize("target", ["sbox-out", "last-round-xor"])
def test_attack_is_invariant_to_threads_and_memory_limit(target):
    capture = simulated_captures.simulate_capture(300, target=target, samples=200)
    capture.traces = np.round(capture.traces[:, ::-1] * 100).astype(np.int16)
    options = {"target": target, "key": KEY.hex(), "byte": "0-3"}
    expected = run_attack(capture, threads=1, **options)
    multi_pass = run_attack(
        capture, threads=3, memory="1MB" if target == "sbox-out" else "7MB", **options
    )
    for name in ["scores", "statistic", "envelope", "true_statistic", "history_scores"]:
        np.testing.assert_array_equal(getattr(expected, name), getattr(multi_pass, name))
    other_candidates = np.delete(expected.guess_statistic[2], expected.bytes[2]["subkey"], axis=0)
    np.testing.assert_allclose(expected.envelope[2], abs(other_candidates).max(0))


def test_attack_history_matches_prefix_runs():
    capture = simulated_captures.simulate_capture(250, 2)
    result = run_attack(capture, key=KEY.hex(), every=100, target="sbox-out")
    assert [step["traces"] for step in result.history] == [100, 200, 250]
    prefix_result = run_attack(capture, key=KEY.hex(), first=100, target="sbox-out")
    np.testing.assert_allclose(result.history_scores[0], prefix_result.scores)
    assert result.history[0]["log2_rank"] == pytest.approx(prefix_result.log2_rank, abs=0.5)
    assert result.history[-1]["subkeys"] == KEY.hex()


@pytest.mark.parametrize("method", ["cpa", "mia", "cpa2"])
@pytest.mark.parametrize("target", ["sbox-out", "last-round-xor"])
def test_merged_attack_states_match_single_run(tmp_path, method, target):
    capture = simulated_captures.simulate_capture(400, target=target)
    capture.traces = capture.traces[:, :6] + 500
    options = ["--method", method, "--target", target, "--byte", "1"]
    for name, rows in [("a", slice(150)), ("b", slice(150, None))]:
        half = simulated_captures.Capture(
            capture.traces[rows], capture.plaintext[rows], capture.ciphertext[rows], None, KEY
        )
        program.run_json(
            "attack",
            *simulated_captures.save_capture(tmp_path, half, name),
            *options,
            "--save",
            tmp_path / name,
        )
    merged = lg.run("merge", tmp_path / "a", tmp_path / "b")
    expected = run_attack(capture, method=method, target=target, byte=1)
    np.testing.assert_allclose(merged.guess_statistic, expected.guess_statistic, atol=1e-8)


@pytest.mark.parametrize("target", ["sbox-out", "last-round-xor"])
def test_cpa_accepts_batches_of_mixed_dtypes(target):
    capture = simulated_captures.simulate_capture(300, target=target)
    capture.traces = np.round(capture.traces * 10)
    for types in [("i2", "f4", "i1"), ("f8", "i2", "i2")]:
        cpa = lg.Cpa(target=target)
        for rows, dtype in zip([slice(1), slice(1, 200), slice(200, 300)], types, strict=True):
            cpa.update(
                capture.traces[rows].astype(dtype),
                capture.plaintext[rows],
                capture.ciphertext[rows],
            )
        assert cpa.result().key_verified is True
        np.testing.assert_allclose(cpa.result().scores, run_attack(capture, target=target).scores)


def test_attack_supports_variable_known_keys():
    capture = simulated_captures.simulate_capture(300)
    key_differences = np.random.default_rng(2).integers(0, 256, (300, 16), np.uint8)
    keys = np.frombuffer(KEY, np.uint8) ^ key_differences
    result = lg.run(
        "attack", capture.traces, plaintext=capture.plaintext ^ key_differences, key=keys
    )
    assert result.key == keys[0].tobytes().hex()
    assert "key changes from trace to trace" in result.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "plaintext"], "nothing to guess"),
        (["--method", "mia", "--model", "id"], "only rename the classes"),
        (["--method", "lra", "--model", "hw"], "use --method cpa"),
        (["--method", "cpa", "--points", "3"], "goes with --method template"),
        (["--outer-key", "00"], "expected 16 bytes"),
        (["--method", "cpa2"], "--window of at most 1024"),
    ],
)
def test_attack_rejects_conflicting_options(tmp_path, options, message):
    arguments = simulated_captures.save_capture(
        tmp_path, simulated_captures.simulate_capture(20, samples=1100)
    )
    assert message in program.run_expecting_error("attack", *arguments, *options, status=2)


def test_attack_matches_dpav2_reference_values(data_directory):
    path = data_directory / "dpav2" / "dpa_v2_sub.ets"
    result = lg.run("attack", path, every=6000)
    assert (result.target, result.subkeys) == ("last-round-xor", "539fb188407e2b3f2d5a245f50febee1")
    assert (result.bytes[0]["subkey"], result.bytes[0]["sample"]) == (0x53, 33)
    assert result.bytes[0]["statistic"] == pytest.approx(0.0618711, abs=1e-7)
    assert [step["bytes_right"] for step in result.history] == [12, 16, 16, 16]
    prefix_result = program.run_json("attack", path, "--first", 6000)
    assert (prefix_result["key"], prefix_result["key_verified"]) == (
        "0000000000000003243f6a8885a308d3",
        True,
    )
    assert program.run_json("attack", path, "--target", "sbox-out")["bytes_standing_out"] == 0


def test_attack_recovers_chipwhisperer_key_from_30_traces(data_directory):
    traces, plaintext = simulated_captures.load_chipwhisperer_capture(data_directory)
    assert lg.run("attack", traces[:30], plaintext=plaintext[:30]).key == KEY.hex()
    assert lg.run("attack", traces, plaintext=plaintext).bytes_standing_out == 16
