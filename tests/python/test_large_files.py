"""The t-test reads files of 4 MB or more in tiles; results must match the in-memory path."""

import os

import h5py
import leakgauge as lg
import numpy as np
import pytest
from capture_files import encode_trs_header
from scipy import stats

ROWS, COLUMNS = 7001, 701


def generate_capture(dtype="i2", rows=ROWS, columns=COLUMNS):
    rng = np.random.default_rng(0)
    traces = rng.integers(-100, 100, (rows, columns), np.int16)
    return traces.astype(dtype), rng.integers(0, 2, rows)


def write_capture(directory, traces, layout):
    if layout == "npy":
        np.save(path := directory / "t.npy", traces)
    elif layout == "trs":
        body = np.pad(traces, ((0, 0), (3, 0))).tobytes()
        (path := directory / "t.trs").write_bytes(
            encode_trs_header(*traces.shape, b"\x44\x02\6\0") + body
        )
    else:
        with h5py.File(path := directory / "t.h5", "w") as file:
            file.create_dataset("traces", data=traces, chunks=layout)
    return path


def compute_welch_t(traces, groups):
    parts = [traces[groups == group].astype(float) for group in (0, 1)]
    return stats.ttest_ind(*parts, equal_var=False).statistic


LAYOUTS = ["npy", "trs", (1, COLUMNS), (64, 313), (256, 13), (3000, 40), (ROWS, 128), (5, 64)]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_each_layout_matches_scipy_t(tmp_path, layout):
    traces, groups = generate_capture()
    path, expected = write_capture(tmp_path, traces, layout), compute_welch_t(traces, groups)
    for options in {}, {"threads": 3}, {"memory": "4MB"}, {"every": 1500}, {"cpu": "scalar"}:
        assert np.allclose(lg.detect(path, labels=groups, **options).statistic, expected)
    result = lg.detect(path, labels=groups, window=(37, 690), first=6500)
    assert np.allclose(result.statistic, compute_welch_t(traces[:6500, 37:690], groups[:6500]))


@pytest.mark.parametrize("layout", ["npy", (64, 313), (3000, 40)], ids=str)
@pytest.mark.parametrize("dtype", ["i1", "u2", ">i2", "i4", "f2", "f4", ">f8"])
def test_each_dtype_matches_in_memory_result(tmp_path, layout, dtype):
    traces, groups = generate_capture(dtype)
    groups[:500] = 0  # so the other group's pivot is fetched too
    path = write_capture(tmp_path, traces, layout)
    for options in {"order": 3, "null": "chi2"}, {"tvla": True}:
        result, expected = (
            lg.detect(source, labels=groups, **options) for source in (path, traces)
        )
        assert np.allclose(result.statistic, expected.statistic, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("layout", [(1, 60_000), (16, 1000), (50, 35_000)], ids=str)
def test_long_rows_match_scipy_t(tmp_path, layout):
    traces, groups = generate_capture(rows=400, columns=60_000)
    path, expected = write_capture(tmp_path, traces, layout), compute_welch_t(traces, groups)
    assert np.allclose(lg.detect(path, labels=groups).statistic, expected)
    result = lg.detect(path, labels=groups, window=(30_001, 40_000))
    assert np.allclose(result.statistic, expected[30_001:40_000])


@pytest.mark.parametrize("layout", ["npy", (64, 350), (256, 13)], ids=str)
def test_tiled_reads_count_duplicates(tmp_path, layout):
    traces, groups = generate_capture()
    traces[[4000, 7000]] = traces[5]
    traces[6000] = traces[200]
    assert (
        lg.detect(write_capture(tmp_path, traces, layout), labels=groups).capture["duplicates"] == 3
    )


def test_detect_concatenates_files_and_arrays(tmp_path):
    traces, groups = generate_capture(rows=3 * ROWS)
    first, second, third = np.split(traces, [ROWS, 2 * ROWS])
    parts = [
        write_capture(tmp_path, first, "npy"),
        second,
        write_capture(tmp_path, third, (64, 313)),
    ]
    assert np.allclose(lg.detect(parts, labels=groups).statistic, compute_welch_t(traces, groups))


@pytest.mark.parametrize("layout", ["npy", (64, 313)], ids=str)
def test_uncached_file_matches_scipy_t(tmp_path, layout):
    traces, groups = generate_capture()
    path = write_capture(tmp_path, traces, layout)
    with path.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert np.allclose(lg.detect(path, labels=groups).statistic, compute_welch_t(traces, groups))


@pytest.mark.parametrize("seed", range(12))
def test_random_tiles_and_windows_match_in_memory_result(tmp_path, seed):
    rng = np.random.default_rng(seed)
    traces, _ = generate_capture(rng.choice(["i2", ">i2", "f4", "i4"]), rows=9000)
    path = write_capture(tmp_path, traces, (rng.integers(20, 3000), int(2 ** rng.uniform(1, 9.4))))
    options = {
        "labels": rng.integers(0, 2, len(traces)),
        "window": (rng.integers(0, 200), rng.integers(500, COLUMNS + 1)),
        **[{}, {"order": 3, "null": "chi2"}, {"tvla": True}][seed % 3],
    }
    single_threaded, multi_threaded = (
        lg.detect(path, threads=thread_count, **options).statistic for thread_count in (1, 3)
    )
    assert np.array_equal(single_threaded, multi_threaded)
    assert np.allclose(
        single_threaded, lg.detect(traces, **options).statistic, rtol=1e-9, atol=1e-9
    )
