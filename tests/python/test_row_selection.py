"""Which traces and samples are used: invalid values, unwritten records, --rows, --where, --window."""

import itertools

import leakgauge as lg
import numpy as np
import pytest
from program import run_expecting_error, run_json
from scipy.stats import ttest_ind

INVALID_VALUES = [np.nan, np.inf, -np.inf, 9.9e37, -9.91e37]


def generate_capture(rows=2000, columns=20, dtype="f4"):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, rows)
    return (rng.normal(size=(rows, columns)) + labels[:, None] / 4).astype(dtype), labels


def compute_expected_t(traces, labels):
    groups = [traces[labels == group].astype(float) for group in (0, 1)]
    return pytest.approx(ttest_ind(*groups, equal_var=False).statistic, rel=1e-5)


@pytest.mark.parametrize("value", INVALID_VALUES)
@pytest.mark.parametrize("dtype", ["f4", ">f8"])
def test_invalid_trace_is_left_out(value, dtype):
    traces, labels = generate_capture(dtype=dtype)
    traces[0], traces[700, 5] = value, value
    expected = compute_expected_t(np.delete(traces, [0, 700], 0), np.delete(labels, [0, 700]))
    result = lg.detect(np.asfortranarray(traces), labels=labels)
    assert result.statistic[0] == expected
    assert result.capture["excluded_traces"] == {"invalid": [0, 700]}
    assert "left out 2 of the traces (row 0, 700)" in " ".join(result.warnings)
    assert lg.detect(traces, labels=labels, test="chi2").traces_used == 1998


@pytest.mark.parametrize("value", INVALID_VALUES)
def test_invalid_sample_is_left_out_beside_invalid_trace(value):
    traces, labels = generate_capture()
    traces[::3, 4], traces[10] = value, value
    result = lg.detect(traces, labels=labels, order=2)
    assert (result.traces_used, result.non_finite_samples) == (1999, [4])
    valid = np.delete(np.delete(traces, 10, 0), 4, 1)
    assert np.delete(result.statistic[0], 4) == compute_expected_t(valid, np.delete(labels, 10))


@pytest.mark.parametrize("seed", range(20))
def test_exclusions_keep_at_least_as_much_as_either_kind_alone(seed):
    rng = np.random.default_rng(seed)
    traces = rng.normal(size=(rng.integers(20, 60), rng.integers(5, 80))).astype("f2")
    rows, columns = rng.integers(0, len(traces), 5), rng.integers(0, traces.shape[1], 3)
    traces[rng.choice(rows, 8), rng.choice(columns, 8)] = np.nan
    kept = lg.preprocess(traces, stages="none").traces
    is_valid = np.isfinite(traces)
    alone = max(is_valid.all(1).mean(), is_valid.all(0).mean()) * traces.size
    assert len(kept) * np.isfinite(kept).all(0).sum() >= round(alone)


@pytest.mark.parametrize("invalid_rows", [[], [3], [9000], [3, 9000, 17999]])
def test_batches_and_pipes_leave_out_invalid_traces(tmp_path, invalid_rows):
    traces, labels = generate_capture(18000, 50)
    traces[invalid_rows, 7] = 9.9e37
    expected = compute_expected_t(
        np.delete(traces, invalid_rows, 0), np.delete(labels, invalid_rows)
    )
    test = lg.TTest()
    for first, end in itertools.pairwise([0, 6000, 12000, 17990, 18000]):
        test.update(traces[first:end], labels[first:end])
    assert test.result().statistic[0] == expected
    assert ("Invalid values" in " ".join(test.result().warnings)) == bool(invalid_rows)
    np.save(tmp_path / "t.npy", traces)
    np.save(tmp_path / "l.npy", labels)
    with (tmp_path / "t.npy").open() as pipe:
        run_json("detect", "-", "--labels", tmp_path / "l.npy", "-o", tmp_path / "out", stdin=pipe)
    assert np.load(tmp_path / "out/statistic.npy")[0] == expected


def test_capture_without_valid_values_is_refused():
    with pytest.raises(ValueError, match="every trace holds NaN"):
        lg.detect(np.full((50, 4), np.nan), labels=np.arange(50) % 2)


def test_unwritten_records_are_left_out():
    traces, _ = generate_capture(300)
    plaintext = np.random.default_rng(1).integers(0, 256, (300, 16), np.uint8)
    traces[:70] = traces[290:] = plaintext[:71] = plaintext[290:] = 0
    result = lg.preprocess(traces, stages="none", plaintext=plaintext)
    assert np.array_equal(result.rows, np.arange(70, 290))
    assert np.array_equal(result.plaintext, plaintext[70:290])


@pytest.mark.parametrize("seed", range(8))
def test_rows_and_where_select_the_same_traces_as_numpy(seed):
    rng = np.random.default_rng(seed)
    traces = rng.integers(-99, 99, (5000, 9), np.int16)
    labels = np.repeat(rng.integers(0, 3, 5000), rng.choice([1, 700]))[:5000]
    first, end = sorted(rng.choice(5000, 2, replace=False).tolist())
    operator = rng.choice(["=", "!="])
    labels[first] = 1 if operator == "=" else 0
    is_selected = (labels == 1) == (operator == "=")
    expected = first + np.flatnonzero(is_selected[first:end])
    result = lg.preprocess(
        traces[:1234], traces[1234:], stages="none", labels=labels, rows=(first, end),
        where=f"label{operator}1", memory="1MB",
    )  # fmt: skip
    assert np.array_equal(result.rows, expected)
    assert np.array_equal(result.traces, traces[expected])
    assert np.array_equal(result.labels[:, 0], labels[expected])


def test_where_accepts_label_names_and_texts(tmp_path):
    rows = [
        f"{'Fixed' if i % 3 else 'random'},{bytes([i % 2] * 16).hex()},{i}.5" for i in range(30)
    ]
    path = tmp_path / "t.csv"
    path.write_text("\n".join(["label,plaintext,time_us", *rows]))
    assert run_json("info", path, "--where", "label=fixed")["traces_used"] == 20
    assert run_json("info", path, "--where", "plaintext=" + "01" * 16)["traces_used"] == 15
    assert "no label is named" in run_expecting_error("info", path, "--where", "label=other")
    assert "none matches" in run_expecting_error("info", path, "--where", "label=7")
    assert "only 30 traces" in run_expecting_error("info", path, "--rows", "30:")
    assert "FIELD=VALUE" in run_expecting_error("info", path, "--where", "colour=1", status=2)


def test_window_with_several_ranges_tests_only_those_samples(tmp_path):
    traces, labels = generate_capture()
    samples = [2, 3, 4, 9, 10, 15, 16, 17, 18, 19]
    result = lg.detect(traces, labels=labels, window=[(2, 5), (9, 11), slice(15, None)])
    assert (result.tests, result.leaking_samples, result.warnings) == (10, samples, [])
    assert result.statistic[0][np.array(samples) - 2] == compute_expected_t(
        traces[:, samples], labels
    )
    for window in "5:9,2:4", "2:5,4:9", "2:,7:9", "2:5,":
        with pytest.raises(ValueError, match="ascending"):
            lg.detect(traces, labels=labels, window=window)
    lg.detect(traces[:999], labels=labels[:999], window="2:5,9:11", save=tmp_path / "state")
    with pytest.raises(ValueError, match="window"):
        lg.detect(traces[999:], labels=labels[999:], window="2:6,9:11", resume=tmp_path / "state")
