"""Test vectors, TVLA sets, repeated verdicts, early stopping and plans for masked devices."""

import csv
import json
import pickle
import subprocess

import aes
import leakgauge as lg
import numpy as np
import pytest
from program import PROGRAM, run_expecting_error, run_json
from scipy import stats

DEVICE_KEY = "0123456789abcdef123456789abcdef0"
GENERATOR_KEY = np.frombuffer(bytes.fromhex("123456789abcdef123456789abcde0f0"), np.uint8)


def write_vectors(directory, **options):
    lg.plan(tvla=True, traces=400, output=directory, **options)
    return (np.load(directory / f"{name}.npy") for name in ("plaintext", "labels", "key"))


def simulate_groups(rng, trace_count, effect, sample_count=20):
    labels = rng.integers(0, 2, trace_count)
    traces = rng.normal(size=(trace_count, sample_count)).astype(np.float32)
    traces[:, 3] += effect * labels
    return traces + np.arange(sample_count, dtype=np.float32), labels


def save_groups(path, traces, labels):
    np.savez(path, traces=traces, labels=labels)
    return path


def test_vectors_follow_the_published_procedure(tmp_path):
    plaintext, labels, key = write_vectors(tmp_path)
    assert {bytes(row).hex() for row in key} == {DEVICE_KEY}
    assert {bytes(row).hex() for row in plaintext[labels == 0]} == {
        "da39a3ee5e6b4b0d3255bfef95601890"
    }
    varying = plaintext[labels == 1]
    assert [bytes(row).hex() for row in varying[:2]] == [
        "00" * 16,
        "bc16355a9f3620d82267a562c361d364",
    ]
    np.testing.assert_array_equal(varying[1:], aes.encrypt_blocks(varying[:-1], GENERATOR_KEY))
    assert labels.sum() == 200
    assert 160 < np.count_nonzero(np.diff(labels)) < 240
    rows = list(csv.DictReader((tmp_path / "inputs.csv").read_text().splitlines()))
    assert [(int(row["label"]), row["plaintext"], row["key"]) for row in rows] == [
        (label, bytes(block).hex(), DEVICE_KEY)
        for label, block in zip(labels, plaintext, strict=True)
    ]


def test_vector_order_depends_on_the_seed_alone(tmp_path):
    orders = [list(write_vectors(tmp_path, seed=seed))[1] for seed in (1, 1, 2)]
    assert np.array_equal(orders[0], orders[1])
    assert not np.array_equal(orders[0], orders[2])


def test_semi_fixed_inputs_vary_and_leave_a_middle_state_mostly_zero(tmp_path):
    plaintext, labels, key = write_vectors(tmp_path, vectors="semi-fixed")
    assert len(np.unique(plaintext, axis=0)) == 400
    states = aes.compute_states(plaintext[labels == 0], key[0])
    assert sum(not state[:, 4:].any() for state in states) == 1


@pytest.mark.parametrize(
    ("options", "block_size", "key_size"),
    [({"key_size": 256}, 16, 32), ({"cipher": "des"}, 8, 8), ({"cipher": "present"}, 8, 10)],
)
def test_fixed_key_vectors_have_the_sizes_of_the_cipher(tmp_path, options, block_size, key_size):
    plaintext, labels, key = write_vectors(tmp_path, vectors="fixed-key", **options)
    assert (plaintext.shape, key.shape) == ((400, block_size), (400, key_size))
    assert [len(np.unique(key[labels == group], axis=0)) for group in (0, 1)] == [1, 200]
    assert len(np.unique(plaintext, axis=0)) == 400


def test_tvla_plan_has_the_stated_power():
    rng = np.random.default_rng(0)
    group_size = lg.plan(tvla=True, effect=0.5).traces // 4
    t = stats.ttest_ind(*rng.normal([[[[0.5]]], [[[0]]]], size=(2, group_size, 2, 2000))).statistic
    assert np.mean((t > 4.5).all(0)) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("command", ["detect", "save", "evaluate"])
def test_two_inputs_are_the_two_tvla_sets(tmp_path, command):
    rng = np.random.default_rng(1)
    sets = [simulate_groups(rng, 3000, 1), simulate_groups(rng, 1000, 0)]
    paths = [save_groups(tmp_path / f"{i}.npz", *capture) for i, capture in enumerate(sets)]
    if command == "evaluate":
        result = run_json("evaluate", *paths, "--tvla")["detect"]
    else:
        options = ["--save", tmp_path / "state"] * (command == "save")
        result = run_json("detect", *paths, "--tvla", *options)
        assert not result["leak"]
    traces, labels = sets[0]
    expected_t = stats.ttest_ind(traces[labels == 0, 3], traces[labels == 1, 3], equal_var=False)
    assert [tvla_set["traces"] for tvla_set in result["sets"]] == [3000, 1000]
    assert result["sets"][0]["statistic"] == pytest.approx(expected_t.statistic, rel=1e-5)
    assert any("disagree" in warning for warning in result["warnings"])


def test_repeated_verdicts_keep_the_false_positive_rate():
    rng = np.random.default_rng(2)
    alarm_count = 0
    for _ in range(200):
        t_test, has_alarm = lg.TTest(), False
        for _ in range(25):
            has_alarm |= t_test.update(*simulate_groups(rng, 40, 0)).result().leak
        alarm_count += has_alarm
    assert alarm_count <= 16
    assert "anytime-valid" in repr(pickle.loads(pickle.dumps(t_test)).result())


def test_batches_of_one_group_each_keep_a_localised_leak():
    traces, labels = simulate_groups(np.random.default_rng(3), 2000, 0.5)
    t_test = lg.TTest()
    for group in (0, 1):
        t_test.update(traces[labels == group], labels[labels == group])
    assert t_test.result().verdict == "leak"


@pytest.mark.parametrize(("effect", "verdict"), [(0, "inconclusive"), (1, "leak")])
def test_merged_groups_with_an_offset_give_the_verdict_of_one_run(tmp_path, effect, verdict):
    traces, labels = simulate_groups(np.random.default_rng(4), 2000, effect)
    for group in (0, 1):
        rows = labels == group
        path = save_groups(tmp_path / f"{group}.npz", traces[rows] + 0.4 * group, labels[rows])
        lg.detect(path, save=tmp_path / f"{group}.state")
    assert run_json("detect", tmp_path / "0.npz", tmp_path / "1.npz")["verdict"] == verdict
    assert run_json("merge", tmp_path / "0.state", tmp_path / "1.state")["verdict"] == verdict


def test_sequential_run_stops_at_an_established_leak():
    traces, labels = simulate_groups(np.random.default_rng(5), 200_000, 0.1, 100)
    result = lg.detect(traces, labels=labels, sequential=True)
    assert result.leaking_samples == [3]
    assert result.traces_used < 40_000
    expected = lg.detect(traces[: result.traces_used], labels=labels[: result.traces_used])
    np.testing.assert_allclose(result.statistic, expected.statistic, rtol=1e-9)


def test_sequential_run_without_a_leak_reads_everything_and_is_calibrated():
    rng = np.random.default_rng(6)
    captures = (simulate_groups(rng, 4000, 0, 5) for _ in range(200))
    results = [lg.detect(traces, labels=labels, sequential=True) for traces, labels in captures]
    assert sum(result.leak for result in results) <= 18
    assert all(result.leak or result.traces_used == 4000 for result in results)


def test_sequential_run_does_not_wait_for_the_end_of_a_pipe(tmp_path):
    traces, labels = simulate_groups(np.random.default_rng(7), 400_000, 0.5)
    np.save(tmp_path / "labels.npy", labels)
    command = [PROGRAM, "detect", "-", "--raw", "float32:20", "--sequential", "--json"]
    with subprocess.Popen(
        [*command, "--labels", tmp_path / "labels.npy"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as process:
        with pytest.raises(BrokenPipeError):  # noqa: PT012
            for row in range(0, len(traces), 500):
                process.stdin.write(traces[row : row + 500].tobytes())
        result = json.load(process.stdout)
    assert result["leak"]
    assert result["traces_used"] < 2000


def test_sequential_run_refuses_a_state(tmp_path):
    path = save_groups(tmp_path / "a.npz", *simulate_groups(np.random.default_rng(8), 100, 0))
    assert "--save" in run_expecting_error(
        "detect", path, "--sequential", "--save", tmp_path / "s", status=2
    )


@pytest.mark.parametrize("are_apart", [False, True])
def test_plan_for_two_shares_has_the_stated_power(are_apart):
    rng = np.random.default_rng(9)
    plan = lg.plan(shares=2, shares_apart=are_apart, snr=0.5, fixed_vs_random=True, alpha=1e-3)
    shape = (2, plan.traces // 2, 1000)
    masks, values = rng.integers(0, 256, (2, *shape), np.uint8)
    values[0] = 0
    weights = np.bitwise_count(np.stack([masks, masks ^ values])) * np.sqrt(0.5 / 2)
    if are_apart:
        first, second = weights + rng.normal(size=weights.shape)
    else:
        first = second = weights.sum(0) + rng.normal(size=shape)
    products = (first - first.mean(1, keepdims=True)) * (second - second.mean(1, keepdims=True))
    p_values = stats.ttest_ind(*products, equal_var=False).pvalue
    assert np.mean(p_values <= plan.level) == pytest.approx(0.8, abs=0.08)


def test_gate_order_shows_a_higher_order_leak_without_failing():
    traces, labels = simulate_groups(np.random.default_rng(10), 4000, 0)
    traces[:, 0] *= 1 + labels
    result = lg.detect(traces, labels=labels, order=2, gate_order=1, alpha=1e-3)
    assert (result.verdict, result.leak_above_gate_order) == ("no-leak-found", True)
    assert abs(result.statistic[1, 0]) > 10
    assert lg.detect(traces, labels=labels, order=2, gate_order=2).leaking_samples[0] == 0
    evaluation = lg.evaluate(traces, labels=labels, gate_order=1, alpha=1e-3)
    assert (evaluation.verdict, evaluation.detect.leak_above_gate_order) == ("no-leak-found", True)


def test_timings_get_a_histogram_for_each_class(tmp_path):
    rng = np.random.default_rng(11)
    labels = rng.integers(0, 2, 5000)
    timings = rng.poisson(50 + 3 * labels)
    result = lg.detect(timings[:, None], labels=labels, output=tmp_path)
    for group in (0, 1):
        counts = np.histogram(timings[labels == group], result.histogram_edges)[0]
        np.testing.assert_allclose(result.histogram[group], counts / np.sum(labels == group))
    assert (tmp_path / "histogram.svg").exists()
