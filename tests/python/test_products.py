"""The bivariate and multivariate t-tests against SciPy, on every path of the accumulator."""

import pickle

import leakgauge as lg
import numpy as np
import pytest
from program import CPU_LEVELS, run_expecting_error, run_json
from scipy import stats


def compute_pair_map(traces, groups):
    """Return Welch's t of every centred product, from two matrix products per group."""
    means, variances = [], []
    for group in (0, 1):
        centred = traces[groups == group].astype(float)
        centred -= centred.mean(0)
        count = len(centred)
        means.append(centred.T @ centred / count)
        variances.append(((centred**2).T @ centred**2 / count - means[-1] ** 2) / (count - 1))
    statistic = (means[0] - means[1]) / np.sqrt(sum(variances))
    np.fill_diagonal(statistic, 0)
    return statistic


def generate_traces(kind, trace_count, sample_count):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(trace_count, sample_count))
    noise[:, 1:] += 0.5 * noise[:, :-1]
    traces = {
        "uint8": lambda: (2 * noise + 100).astype("u1"),
        "12-bit": lambda: (600 * noise + 9000).astype("i2"),
        "16-bit": lambda: (5000 * noise).clip(-32768, 32767).astype(">i2"),
        "float32": lambda: (1e-12 * (noise + 50)).astype("f4"),
        "float64": lambda: np.asfortranarray(1e20 * noise),
    }[kind]()
    return traces, rng.integers(2, size=trace_count)


@pytest.mark.parametrize("kind", ["uint8", "12-bit", "16-bit", "float32", "float64"])
@pytest.mark.parametrize(("sample_count", "tolerance"), [(131, 1e-9), (530, 1e-5)])
def test_all_pairs_match_reference_on_every_path(kind, sample_count, tolerance):
    traces, groups = generate_traces(kind, 701, sample_count)
    expected = compute_pair_map(traces, groups)
    queued = (
        lg.Detector("t2d").update(traces[:300], groups[:300]).update(traces[300:], groups[300:])
    )
    continued = lg.Detector("t2d").update(traces[:300], groups[:300])
    continued.result()
    merged = pickle.loads(pickle.dumps(lg.Detector("t2d").update(traces[:90], groups[:90])))
    merged.merge(lg.Detector("t2d").update(traces[90:], groups[90:]))
    for result in (
        lg.detect(traces, labels=groups, test="t2d"),
        lg.detect(traces, labels=groups, test="t2d", every=400),
        queued.result(),
        continued.update(traces[300:], groups[300:]).result(),
        merged.result(),
    ):
        np.testing.assert_allclose(result.statistic, expected, atol=tolerance)
        assert result.tests == sample_count * (sample_count - 1) // 2
        assert abs(result.strongest["statistic"]) == pytest.approx(np.abs(expected).max(), rel=1e-5)


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
@pytest.mark.parametrize("kind", ["12-bit", "float32"])
def test_all_pairs_are_invariant_to_cpu_level_and_threads(cpu_level, kind):
    traces, groups = generate_traces(kind, 450, 515)
    maps = [
        lg.detect(traces, labels=groups, test="t2d", cpu=cpu_level, threads=threads).statistic
        for threads in (1, 3)
    ]
    np.testing.assert_array_equal(*maps)
    np.testing.assert_allclose(maps[0], compute_pair_map(traces, groups), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"correction": "bh"}, {"threshold": 1.5}])
def test_map_gives_the_verdict_of_the_listed_pairs(options):
    traces, groups = generate_traces("float64", 4600, 100)
    traces[groups == 1, 70] += 0.4 * traces[groups == 1, 20]
    traces[:, 0] = 3
    options = {"labels": groups, "test": "t2d", **options}
    result = lg.detect(traces, **options)
    listed = lg.detect(traces, pairs=np.transpose(np.triu_indices(100, 1)), **options)
    assert [20, 70] in result.leaking_pairs
    assert (result.leaking_pairs, result.tests) == (listed.leaking_pairs, listed.tests)
    assert result.log10_p_last_step == listed.log10_p_last_step


def compute_tuple_statistics(traces, groups, tuples):
    products = []
    for group in (0, 1):
        centred = traces[groups == group] - traces[groups == group].mean(0)
        products.append((centred / centred.std(0) ** (tuples.shape[1] > 2))[:, tuples].prod(2))
    return stats.ttest_ind(*products, equal_var=False).statistic


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
@pytest.mark.parametrize("order", range(2, 7))
def test_tuples_match_scipy_after_merge(cpu_level, order):
    traces, groups = generate_traces("12-bit", 2503, 9)
    tuples = np.random.default_rng(order).integers(1, 9, size=(70, order))
    tuples[0] = 4
    first, second = (
        lg.Detector("multivariate", tuples=tuples, cpu=cpu_level).update(traces[rows], groups[rows])
        for rows in (slice(0, 2400), slice(2400, None))
    )
    first.merge(pickle.loads(pickle.dumps(second)))
    result = first.result()
    np.testing.assert_allclose(
        result.statistic[0], compute_tuple_statistics(traces, groups, tuples), atol=1e-7
    )
    assert result.tuples == tuples.tolist()


def test_three_shares_leak_in_their_triple_only(tmp_path):
    rng = np.random.default_rng(1)
    groups, shares = rng.integers(2, size=3000), rng.integers(2, size=(3000, 6))
    shares[:, 5] = shares[:, 1] ^ shares[:, 3] ^ (groups & shares[:, 5])
    np.savez(
        path := tmp_path / "a.npz", traces=shares + rng.normal(0, 0.2, (3000, 6)), labels=groups
    )
    np.savetxt(tuples := tmp_path / "tuples.csv", [[1, 2, 3], [1, 3, 5], [1, 1, 3]], "%d", ",")
    command = ["detect", path, "--test", "multivariate", "--tuples"]
    result = run_json(*command, tuples, "--save", tmp_path / "a.state", "-o", tmp_path / "result")
    assert result["leaking_tuples"] == [[1, 3, 5]]
    assert result["strongest"]["sample"] == result["leaking_samples"] == [1, 3, 5]
    assert (tmp_path / "result" / "pairs.svg").exists()
    resumed = run_json("detect", "--resume", tmp_path / "a.state", "--tuples", tuples)
    assert resumed["strongest"] == result["strongest"]
    assert not run_json("detect", path, "--test", "t2d", "--alpha", 0.001)["leak"]
    assert "entry 2" in run_expecting_error(*command, "1:2:3,1:2", status=2)
    assert "outside 0:6" in run_expecting_error(*command, "1:2:6", status=2)
    assert "2 to 6" in run_expecting_error(*command, "1:1:1:1:1:1:1", status=2)
    assert "2 to 6" in run_expecting_error(*command[:-1], status=2)


def test_repeated_pair_is_second_order_univariate_test():
    traces, groups = generate_traces("float32", 500, 4)
    result = lg.detect(traces, labels=groups, test="t2d", pairs=[(2, 2)])
    expected = lg.detect(traces, labels=groups, order=2).statistic[1, 2]
    assert result.statistic[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
def test_sixth_order_univariate_test_matches_scipy(cpu_level):
    traces, groups = generate_traces("12-bit", 3000, 5)
    expected = compute_tuple_statistics(traces, groups, np.repeat(np.arange(5)[:, None], 6, 1))
    result = lg.detect(traces, labels=groups, order=6, cpu=cpu_level)
    np.testing.assert_allclose(result.statistic[5], expected, atol=1e-6)


@pytest.mark.parametrize("sample_count", [8, 100])
def test_tvla_needs_the_pair_to_leak_in_both_sets(sample_count):
    traces, groups = generate_traces("float64", 2000, sample_count)
    traces[groups == 1, 5] += 0.7 * traces[groups == 1, 1]
    traces[:1000, 7] += 0.7 * groups[:1000] * traces[:1000, 3]
    result = lg.detect(traces, labels=groups, test="t2d", tvla=True)
    for statistic, rows in [
        (result.statistic, slice(None)),
        (result.statistic_set0, slice(1000)),
        (result.statistic_set1, slice(1000, None)),
    ]:
        np.testing.assert_allclose(
            statistic, compute_pair_map(traces[rows], groups[rows]), atol=1e-8
        )
    assert [1, 5] in result.leaking_pairs
    assert [3, 7] not in result.leaking_pairs
    assert result.sets_disagree >= 1
    streamed = lg.Detector("t2d", pairs=[(1, 5), (0, 4)], tvla=True).update(traces, groups)
    assert pickle.loads(pickle.dumps(streamed)).result().leaking_pairs == [[1, 5]]
    with pytest.raises(ValueError, match="one half lacks a group"):
        lg.detect(traces, labels=np.arange(2000) // 1000, test="t2d", tvla=True)


@pytest.mark.parametrize("kind", ["uint8", "12-bit", "16-bit", "float32", "float64"])
def test_opencl_pairs_match_reference(tmp_path, kind):
    traces, groups = generate_traces(kind, 4500, 140)
    groups[:4200] = np.arange(4200) >= 4100
    np.savez(path := tmp_path / "a.npz", traces=traces, labels=groups)
    options = ["--test", "t2d", "--window", "3:134", "--figures", "none", "-o", tmp_path / "out"]
    run_json("detect", path, "--device", "opencl", *options)
    error = np.abs(
        np.load(tmp_path / "out" / "statistic.npy") - compute_pair_map(traces[:, 3:134], groups)
    ).max()
    # Only the device sums so few samples in single precision; it does not take float64.
    assert error < 1e-9 if kind == "float64" else 1e-9 < error < 1e-3
