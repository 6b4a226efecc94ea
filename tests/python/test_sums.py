"""The t-test and SNR on every type, layout, CPU level and batch size."""

import pickle

import leakgauge as lg
import numpy as np
import pytest
import reference
from program import CPU_LEVELS, run_json
from reference import BASE, BASE_GROUPS, BASE_T

DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8", ">i2", ">f4", ">f8"]


def compute_t(traces, groups, **options):
    return lg.TTest(**options).update(traces, groups).result().statistic


def generate_traces(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(5, 2, shape).astype(dtype)
    low, high = max(np.iinfo(dtype).min, -(2**31)), min(np.iinfo(dtype).max, 2**31)
    traces = rng.integers(low, high, shape, endpoint=True)
    extreme = rng.random(shape) < 0.2
    return np.where(extreme, np.where(traces % 2, low, high), traces).astype(dtype)


def copy_misaligned(traces):
    raw = np.empty(traces.nbytes + 1, np.uint8)
    view = raw[1:].view(traces.dtype).reshape(traces.shape)
    view[...] = traces
    return view


@pytest.mark.parametrize("dtype", DTYPES)
def test_ttest_matches_reference_for_each_dtype(dtype):
    assert compute_t(BASE.astype(dtype), BASE_GROUPS) == pytest.approx(BASE_T, abs=1e-6)


def test_ttest_is_scale_invariant():
    assert compute_t(BASE * 1e-6, BASE_GROUPS) == pytest.approx(BASE_T, abs=1e-6)


@pytest.mark.parametrize("batch_size", [1, 3, 8])
@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_ttest_keeps_precision_with_large_offset(layout, batch_size):
    traces = np.tile(BASE + 1e6, 6).astype("f4", order="F" if layout == "F" else "C")
    traces = traces[:, ::2] if layout == "strided" else traces
    test = lg.TTest()
    for first in range(0, 8, batch_size):
        test.update(traces[first : first + batch_size], BASE_GROUPS[first : first + batch_size])
    np.testing.assert_allclose(test.result().statistic, BASE_T, atol=1e-6)


@pytest.mark.parametrize("cpu_level", CPU_LEVELS)
@pytest.mark.parametrize(("repeats", "t"), [(1, -1.414214), (50_000, -365.147)])
def test_ttest_does_not_overflow_on_extreme_samples(cpu_level, repeats, t):
    column = np.array([-32768] * 3 + [32767] * 4 + [-32768], np.int16)
    traces = np.tile(column[:, None], (repeats, 65))
    result = lg.TTest(cpu=cpu_level).update(traces, np.tile(BASE_GROUPS, repeats)).result()
    np.testing.assert_allclose(result.statistic, t, rtol=2e-6)
    assert (result.difference == -16384.25 - 16383.25).all()


def test_constant_samples_are_distinguished_from_leaks(tmp_path):
    traces = np.array([[5] * 8, [5] * 4 + [6] * 4, [5] * 4 + [1, 2, 3, 4]]).T
    np.save(tmp_path / "t.npy", traces)
    np.save(tmp_path / "g.npy", BASE_GROUPS)
    result = run_json("detect", tmp_path / "t.npy", "--labels", tmp_path / "g.npy", "-o", tmp_path)
    assert result["constant_samples"] == [0]
    assert result["leaking_samples"][0] == 1
    assert result["tests"] == 2
    assert result["strongest"]["infinite"]
    statistic = np.load(tmp_path / "statistic.npy")
    np.testing.assert_allclose(statistic, [[np.nan, -np.inf, 3.872983]], atol=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_all_cpu_levels_match_reference(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(40, 700), rng.choice([1, 7, 63, 64, 65, 131, 300])
    traces = generate_traces(rng, shape, DTYPES[seed % len(DTYPES)])
    traces = [copy_misaligned, np.asfortranarray, lambda x: x[::-1]][seed % 3](traces)
    groups = rng.permutation(len(traces)) % 2
    labels = rng.integers(0, 19, (len(traces), 1 + seed % 2 * 2))
    order = 1 + seed % 5
    t = [reference.compute_welch_test(traces, groups, d).statistic for d in range(1, order + 1)]
    snr = [reference.compute_snr(traces, column) for column in labels.T]
    for cpu_level in CPU_LEVELS:
        np.testing.assert_allclose(
            compute_t(traces, groups, order=order, cpu=cpu_level), t, atol=1e-7
        )
        result = lg.Snr(cpu=cpu_level).update(traces, labels).result()
        np.testing.assert_allclose(result.snr, snr, rtol=1e-8)


@pytest.mark.parametrize("shape", [(300_000, 50), (3000, 5000)])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_results_are_bit_identical_across_thread_counts(shape, dtype):
    rng = np.random.default_rng(1)
    traces, labels = generate_traces(rng, shape, dtype), rng.integers(0, 256, (shape[0], 2))
    t, snr, streamed = (
        [
            create_analysis(threads=n).update(traces, classes).result().arrays[name]
            for n in (1, 2, 5)
        ]
        for create_analysis, classes, name in [
            (lg.TTest, labels[:, 0] % 2, "statistic"),
            (lg.Snr, labels, "snr"),
            (lg.Snr, labels[:, 0], "snr"),
        ]
    )
    for runs in t, snr, streamed:
        np.testing.assert_array_equal(runs[0], runs[1])
        np.testing.assert_array_equal(runs[0], runs[2])
    np.testing.assert_allclose(
        t[0][0], reference.compute_welch_test(traces, labels[:, 0] % 2).statistic, atol=1e-8
    )
    np.testing.assert_allclose(
        snr[0][1, -3:], reference.compute_snr(traces[:, -3:], labels[:, 1]), rtol=1e-8
    )


def test_higher_moments_are_accurate_for_distant_group_means():
    rng = np.random.default_rng(2)
    groups = np.arange(400) % 2
    traces = rng.normal(size=(400, 3)) + 1e6 * groups[:, None]
    expected = [reference.compute_welch_test(traces, groups, d).statistic for d in range(2, 6)]
    np.testing.assert_allclose(compute_t(traces, groups, order=5)[1:], expected, atol=1e-6)


@pytest.mark.parametrize("dtypes", [("i2", "i2"), ("i2", "f4"), ("f8", "u1"), ("f4", "f4")])
def test_mixed_dtype_states_merge_and_pickle(dtypes):
    rng = np.random.default_rng(3)
    parts = [(rng.integers(0, 99, (300, 70)) + 100 * i).astype(k) for i, k in enumerate(dtypes)]
    labels = [rng.integers(0, 5, (300, 2)), rng.integers(2, 12, (300, 2))]
    for create_analysis, classes, name in [
        (lg.Snr, labels, "snr"),
        (lg.TTest, [x % 2 for x in labels], "statistic"),
        (lambda: lg.TTest(4), [x % 2 for x in labels], "statistic"),
        (lambda: lg.Detector("t2d"), [x[:, 0] % 2 for x in labels], "statistic"),
        (lambda: lg.Detector("anova", order=2), labels, "statistic"),
        (lambda: lg.Detector("dmi"), labels, "log10_p"),
    ]:
        expected = (
            create_analysis()
            .update(np.vstack(parts), np.concatenate(classes))
            .result()
            .arrays[name]
        )
        first, second = (
            create_analysis().update(*part) for part in zip(parts, classes, strict=True)
        )
        resumed = pickle.loads(pickle.dumps(first)).update(parts[1], classes[1])
        merged = create_analysis().merge(first).merge(pickle.loads(pickle.dumps(second)))
        for analysis in resumed, merged:
            np.testing.assert_allclose(
                analysis.result().arrays[name], expected, rtol=1e-8, atol=1e-9
            )


def test_snr_weights_classes_by_size():
    result = lg.Snr().update(np.c_[[-1, 1, -1, 1, -1, 1, 3, 5]], [0] * 6 + [1] * 2).result()
    assert (result.snr.item(), result.nicv.item()) == pytest.approx((3, 0.75))


def test_snr_warns_of_empty_and_singleton_classes():
    result = lg.Snr(classes=4).update(np.c_[[-1, 1, 3, 5, 8]], [0, 0, 1, 1, 2]).result()
    assert result.snr.item() == pytest.approx(11.2)
    assert "empty (1)" in result.warnings[0]
    assert "single trace (1)" in result.warnings[0]


@pytest.mark.parametrize("invalid_label", [2, -1, 0.5, np.nan])
def test_rejected_batch_leaves_state_unchanged(invalid_label):
    test = lg.TTest().update(BASE, BASE_GROUPS)
    groups = np.zeros(1_200_000)
    groups[-1] = invalid_label
    with pytest.raises(ValueError, match="row 1199999 holds"):
        test.update(np.ones((len(groups), 1), np.int8), groups)
    with pytest.raises(ValueError, match=r"0:1 .* 0:2"):
        test.update(np.ones((8, 2)), BASE_GROUPS)
    with pytest.raises(ValueError, match="8 traces but 7 rows"):
        test.update(BASE, BASE_GROUPS[1:])
    assert test.result().groups == [4, 4]
    assert test.result().statistic == pytest.approx(BASE_T, abs=1e-6)


def test_rejected_first_batch_does_not_set_shape():
    test = lg.TTest()
    with pytest.raises(ValueError, match="holds 7"):
        test.update(np.ones((2, 9)), [0, 7])
    assert test.update(BASE, BASE_GROUPS).result().samples == 1


def test_non_finite_value_affects_only_its_column():
    traces = np.tile(BASE, 3).astype("f4")
    traces[2:6, 1] = np.inf  # leaving out the sample loses less than leaving out these traces
    for test in "t", "anova", "cmi":
        result = lg.detect(traces, labels=BASE_GROUPS, test=test)
        assert result.non_finite_samples == [1]
        assert np.isnan(result.statistic).tolist() == [[False, True, False]]


def test_multi_pass_result_matches_single_pass():
    rng = np.random.default_rng(4)
    traces = rng.integers(-99, 99, (2000, 1000), np.int16)
    labels = rng.integers(0, 256, (2000, 2))
    for command, options, name in [("snr", {}, "snr"), ("detect", {"test": "cmi"}, "log10_p")]:
        expected, parts = (
            lg.run(command, traces, labels=labels, memory=memory, **options).arrays[name]
            for memory in ("1GB", "1MB")
        )
        np.testing.assert_array_equal(expected, parts)


@pytest.mark.parametrize("dtypes", ["hhhh", "hfhh", "ffff", "bbdd"])
def test_snr_matches_reference_after_each_sparse_batch(dtypes):
    rng = np.random.default_rng(5)
    analysis, traces, labels = lg.Snr(), np.empty((0, 131)), np.empty((0, 2), int)
    for dtype, rows, classes in zip(dtypes, [150, 90, 700, 5000], [40, 100, 256, 256], strict=True):
        batch = (
            rng.integers(-99, 99, (rows, 131)).astype(dtype),
            rng.integers(0, classes, (rows, 2)),
        )
        traces, labels = np.vstack([traces, batch[0]]), np.vstack([labels, batch[1]])
        expected = [reference.compute_snr(traces, column) for column in labels.T]
        np.testing.assert_allclose(analysis.update(*batch).result().snr, expected, rtol=1e-9)
        copy = lg.Snr().merge(lg.Snr().update(traces, labels))
        np.testing.assert_allclose(copy.result().snr, expected, rtol=1e-9)


@pytest.mark.parametrize("test", ["t", "t2d"])
def test_lazy_verdict_is_independent_of_later_updates(test):
    rng = np.random.default_rng(0)
    traces, groups = rng.normal(size=(400, 6)), np.arange(400) % 2
    traces[:, 1] = 7
    traces[:, 2] += groups
    traces[:, 3] += groups * traces[:, 4] * 3
    analysis = lg.Detector(test).update(traces, groups)
    lazy_result, expected = analysis.result(), analysis.result().to_dict()
    analysis.update(traces, 1 - groups)
    del analysis
    lazy_result.log10_p[:] = lazy_result.statistic[:] = 0
    assert lazy_result.to_dict() == expected
    single_run = lg.detect(traces, labels=groups, test=test)
    assert lazy_result.leaking_samples == single_run.leaking_samples != []
    assert lazy_result.constant_samples == [1]
    assert lazy_result.summary == single_run.summary


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("cpu", ["scalar", "baseline", "avx2", "avx512"])
def test_quantized_floats_keep_precision_with_off_grid_values(dtype, cpu):
    rng = np.random.default_rng(0)
    traces = (rng.integers(0, 1024, (20_000, 330)) / 1024 - 0.5).astype(dtype)
    traces[9000, 70] += 2.0**-12
    traces[100, 130] = 32
    traces[:, 200] += 2.0**-40 * rng.integers(0, 999, len(traces))
    traces[15_000, 260] = np.inf
    labels = rng.integers(0, 40, (len(traces), 2))
    result = lg.Snr(40, cpu=cpu).update(traces, labels).result().snr
    for variable in range(2):  # a single variable is accumulated in doubles
        single_variable_snr = (
            lg.Snr(40, cpu=cpu).update(traces, labels[:, variable]).result().snr[0]
        )
        assert result[variable] == pytest.approx(single_variable_snr, rel=1e-11, nan_ok=True)
        finite_rows = np.arange(len(traces)) != 15_000  # the trace with an infinity is left out
    expected = lg.Snr(40).update(traces[finite_rows, 260:261], labels[finite_rows]).result().snr
    assert result[:, 260] == pytest.approx(expected[:, 0], rel=1e-9)


@pytest.mark.parametrize("cpu", ["scalar", "baseline", "avx2", "avx512"])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("i1", -128, 127), ("u1", 0, 255), ("u2", 0, 4095), ("u2", 0, 4096), ("u2", 65500, 65535)]
    + [
        (dtype, low, high)
        for dtype in ("i2", "f4")
        for low, high in [(-1, 0), (-1024, 1023), (-4096, 4095), (-4097, 9), (-9, 4096)]
    ],
)
def test_snr_does_not_overflow_at_range_limits(dtype, low, high, cpu):
    rng = np.random.default_rng(0)
    typical_values = np.tile([low, high], 65)
    traces = np.where(
        rng.random((3000, 130)) < 0.01, low + high - typical_values, typical_values
    ).astype(dtype)
    labels = rng.integers(0, 3, (len(traces), 3))
    expected = [reference.compute_snr(traces.astype(float), column) for column in labels.T]
    result = lg.Snr(3, cpu=cpu).update(traces, labels).result().snr
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("dtype", ["i1", "u2", "f4", "f8"])
@pytest.mark.parametrize("sample_count", [1, 70, 200])
def test_snr_with_many_classes_matches_class_means(dtype, sample_count):
    rng = np.random.default_rng(sample_count)
    traces = rng.integers(0, 100, (20_000, sample_count)).astype(dtype)
    labels = rng.integers(0, 3329, (len(traces), 2))
    accumulator = lg.Snr(3329).update(traces[:19_800], labels[:19_800])
    snr = accumulator.update(traces[19_800:], labels[19_800:]).result().snr
    centred = traces - traces.mean(0, dtype=float)
    for variable, classes in enumerate(labels.T):
        sums = np.zeros((3329, sample_count))
        np.add.at(sums, classes, centred)
        between = (sums**2 / np.bincount(classes, minlength=3329).clip(1)[:, None]).sum(0)
        assert snr[variable] == pytest.approx(between / ((centred**2).sum(0) - between), rel=1e-9)
