"""Directories, channels, a file per group, unequal lengths, and metadata of a whole file."""

import h5py
import leakgauge as lg
import numpy as np
import pytest
from capture_files import encode_trs_header
from scipy.stats import ttest_ind

RNG = np.random.default_rng(4)
POWER, EM = RNG.integers(-999, 999, (2, 300, 20), np.int16)
LABELS = RNG.integers(0, 2, 300)


def read_traces(*inputs, **options):
    return lg.preprocess(*inputs, stages="none", **options).traces


@pytest.mark.parametrize("name", ["run_{}", "power{}.txt", "trace.{:03}"])
def test_directory_leaves_out_unrelated_files(tmp_path, name):
    for number, trace in enumerate(POWER[:12]):
        np.savetxt(tmp_path / name.format(number), trace, "%d")
    (tmp_path / "gain.txt").write_text("25\n")
    (tmp_path / "notes.txt").write_text("probe moved\n")
    (tmp_path / "README").write_text("1 2 3\n")
    assert np.array_equal(read_traces(tmp_path), POWER[:12])
    assert len(lg.info(tmp_path).warnings) == 2 * name.endswith(".txt")


def test_directory_keeps_unnumbered_file_of_the_same_shape(tmp_path):
    for name, part in zip(["1", "2", "3", "extra"], np.split(POWER, 4), strict=True):
        np.save(tmp_path / name, part)
    assert np.array_equal(read_traces(tmp_path), POWER)


def test_unequal_lengths_need_a_window(tmp_path):
    for number, trace in enumerate(POWER[:9]):
        np.save(tmp_path / str(number), trace[: 20 - number % 3])
    with pytest.raises(ValueError, match="pass --window 0:18"):
        lg.info(tmp_path)
    assert np.array_equal(read_traces(tmp_path, window="2:18"), POWER[:9, 2:18])
    assert "length is not tested" in lg.info(tmp_path, window="0:18").warnings[0]


def test_each_input_can_be_a_group(tmp_path):
    np.save(tmp_path / "random.npy", POWER)
    np.save(tmp_path / "fixed.npy", EM[:200])
    expected = pytest.approx(ttest_ind(EM[:200] * 1.0, POWER * 1.0, equal_var=False).statistic)
    assert lg.detect(tmp_path / "random.npy", tmp_path / "fixed.npy").statistic[0] == expected
    assert lg.detect(EM[:200], POWER, file_per_group=True).statistic[0] == expected
    with pytest.raises(ValueError, match="labels"):
        lg.detect(EM, POWER)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}, None])
def test_third_axis_holds_channels(tmp_path, axis, storage):
    source = np.stack([POWER, EM], axis)
    if storage is not None:
        with h5py.File(tmp_path / "c.h5", "w") as file:
            file.create_dataset("traces", data=source, **storage)
        source = tmp_path / "c.h5"
    assert np.array_equal(read_traces(source), np.hstack([POWER, EM]))
    assert np.array_equal(read_traces(source, channel=1, window="3:9"), EM[:, 3:9])
    assert "samples 0:20, 20:40" in lg.info(source).warnings[0]
    with pytest.raises(ValueError, match="expected all, or 0 to 1"):
        lg.info(source, channel=2)


def test_arrays_that_share_labels_are_channels(tmp_path):
    path = tmp_path / "c.npz"
    np.savez(path, power=POWER, em=EM[:, :7], labels=LABELS)
    both = np.hstack([POWER, EM[:, :7]])
    expected = lg.detect(both, labels=LABELS)
    result = lg.detect(f"{path}:power", f"{path}:em")
    assert np.array_equal(result.statistic, expected.statistic)
    assert result.tests == 27
    assert np.array_equal(read_traces(path, channel="em"), EM[:, :7])
    assert np.array_equal(read_traces(POWER, EM[:, :7], labels=LABELS, channel="all"), both)
    with pytest.raises(ValueError, match="--channel all"):
        lg.detect(POWER, EM, labels=LABELS)
    with pytest.raises(ValueError, match="no such channel"):
        lg.info(POWER, channel="em")


def test_trs_set_key_holds_for_every_trace(tmp_path):
    key = bytes(range(40, 56))
    parameters = b"\2\0" + b"\4\0GAIN\2\1\0\7\0" + b"\3\0KEY\1\x10\0" + key
    header = encode_trs_header(300, 20, b"\x76" + bytes([len(parameters)]) + parameters)
    (tmp_path / "k.trs").write_bytes(header + POWER.tobytes())
    assert bytes(lg.preprocess(tmp_path / "k.trs", stages="none").key[299]) == key


def test_evaluate_gives_the_same_result_on_compressed_traces(tmp_path):
    traces = POWER + 400 * LABELS[:, None].astype(np.int16) * (np.arange(20) == 5)
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.create_dataset("traces", data=traces.T, compression="gzip", chunks=(7, 50))
    options = {"labels": LABELS[:280], "first": 280}
    result, expected = (
        lg.evaluate(tmp_path / "c.h5", transpose=True, **options),
        lg.evaluate(traces, **options),
    )
    assert result.detect.leaking_samples == [5]
    assert np.array_equal(result.detect.statistic, expected.detect.statistic)
