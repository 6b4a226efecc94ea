"""The chunked HDF5 reader matches h5py for every chunk index type."""

import h5py
import leakgauge as lg
import numpy as np
import pytest

CHUNK_INDEX_TYPES = {
    "tree": ({}, None),
    "tree after a user block": ({"userblock_size": 1024}, (None, None)),
    "tree in a new header": ({"libver": "v108"}, None),
    "fixed array": ({"libver": "latest"}, None),
    "fixed array with larger maxshape": ({"libver": "latest"}, (200_000, 400)),
    "extensible array": ({"libver": "latest"}, (None, 400)),
    "array of columns": ({"libver": "latest"}, (200_000, None)),
    "new tree": ({"libver": "latest"}, (None, None)),
}


def write_chunked_file(path, index_type, traces, chunks, written_row_count=None):
    """Write rows in reverse order, interleaved with attributes that force header continuations."""
    options, max_shape = CHUNK_INDEX_TYPES[index_type]
    with h5py.File(path, "w", **options) as file:
        dataset = file.create_dataset(
            "traces", traces.shape, traces.dtype, chunks=chunks, maxshape=max_shape, fillvalue=5
        )
        for first in reversed(range(0, written_row_count or len(traces), 1000)):
            dataset[first : first + 1000] = traces[first : first + 1000]
            dataset.attrs[f"note {first % 7000}"] = "x" * 100
        return dataset[:]


def assert_file_matches_array(path, traces, **options):
    groups = np.random.default_rng(1).integers(0, 2, len(traces))
    result = lg.detect(path, labels=groups, **options)
    assert np.array_equal(result.statistic, lg.detect(traces, labels=groups, **options).statistic)


@pytest.mark.parametrize("index_type", CHUNK_INDEX_TYPES)
@pytest.mark.parametrize(
    "chunks", [(64, 50), (100, 300), (1, 300), (7, 13), (5000, 1), (5000, 300)]
)
def test_reader_supports_each_chunk_index_and_shape(tmp_path, index_type, chunks):
    traces = (
        np.random.default_rng(0)
        .integers(-99, 99, (5000, 300))
        .astype(">i2" if 7 in chunks else "i2")
    )
    write_chunked_file(tmp_path / "t.h5", index_type, traces, chunks)
    assert_file_matches_array(tmp_path / "t.h5", traces)
    assert_file_matches_array(tmp_path / "t.h5", traces, memory="4MB", window=(45, 170))
    stored_traces = write_chunked_file(tmp_path / "t.h5", index_type, traces, chunks, 3000)
    first = None if chunks[0] == 5000 else 3000
    if first:
        with pytest.raises(ValueError, match="from 3000 on were never written"):
            lg.info(tmp_path / "t.h5")
    assert_file_matches_array(tmp_path / "t.h5", stored_traces, first=first)
    assert_file_matches_array(
        tmp_path / "t.h5", stored_traces, first=first, memory="4MB", window=(45, 170)
    )


@pytest.mark.parametrize("index_type", ["tree", "fixed array", "extensible array"])
def test_reader_supports_paged_multilevel_index(tmp_path, index_type):
    traces = np.random.default_rng(0).integers(-99, 99, (150_000, 4), np.int8)
    write_chunked_file(tmp_path / "t.h5", index_type, traces, (1, 4))
    assert_file_matches_array(tmp_path / "t.h5", traces, memory="4MB")


def test_reader_supports_narrow_window_of_long_rows(tmp_path):
    traces = np.random.default_rng(0).normal(size=(40, 200_000)).astype(np.float32)
    write_chunked_file(tmp_path / "t.h5", "tree", traces, (3, 150_000))
    for window in (0, 200_000), (149_990, 150_020), (70_000, 75_000):
        assert_file_matches_array(tmp_path / "t.h5", traces, window=window)


def test_reader_rejects_corrupt_chunk_index(tmp_path):
    traces = np.random.default_rng(0).integers(-99, 99, (500, 300), np.int16)
    for index_type, signature in ("tree", b"TREE\1"), ("extensible array", b"EADB"):
        write_chunked_file(tmp_path / "t.h5", index_type, traces, (10, 50))
        file_bytes = bytearray((tmp_path / "t.h5").read_bytes())
        file_bytes[file_bytes.rindex(signature) + (0 if index_type == "tree" else 30)] ^= 1
        (tmp_path / "t.h5").write_bytes(file_bytes)
        with pytest.raises(ValueError, match="damaged"):
            assert_file_matches_array(tmp_path / "t.h5", traces)
