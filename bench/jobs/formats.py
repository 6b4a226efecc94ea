"""A t-test from each format, against its usual Python reader followed by the test in memory."""

import gzip
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import leakgauge
import numpy as np
import pandas as pd
import scipy.io
import vcd.reader
import zarr
from numpy.typing import NDArray
from timing import Job

sys.path.append(str(Path(__file__).parents[2] / "tests/python"))
import instrument_files

TRACE_COUNT, SAMPLE_COUNT = 10_000, 2_000


def compute_statistic(source: Any, trace_count: int, **options: Any) -> NDArray[Any]:
    return leakgauge.detect(
        source, labels=np.arange(trace_count) * 7919 % 10007 % 2, **options
    ).statistic


def read_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        return file["traces"][:]


def read_database(path: Path) -> NDArray[Any]:
    rows = sqlite3.connect(path).execute("SELECT wave, plaintext FROM traces")
    return np.array([np.frombuffer(wave, "<u2") for wave, _ in rows])


def read_appended_npy(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        return np.concatenate([np.load(file) for _ in range(100)])


def read_keysight(path: Path) -> NDArray[Any]:
    record = np.dtype([("headers", "V152"), ("values", "<f4", SAMPLE_COUNT)])
    return np.ascontiguousarray(np.fromfile(path, record, offset=12)["values"])


def read_tektronix(path: Path) -> NDArray[Any]:
    offset = int(np.fromfile(path, "<i4", 1, offset=16)[0])
    values = np.fromfile(path, "<i2", TRACE_COUNT * (SAMPLE_COUNT + 32), offset=offset)
    return np.ascontiguousarray(values.reshape(TRACE_COUNT, -1)[:, 16:-16])


def count_vcd_toggles(path: Path) -> NDArray[Any]:
    values: dict[str, int] = {}
    toggles: list[int] = []
    with path.open("rb") as file:
        for token in vcd.reader.tokenize(file):
            if token.kind is vcd.reader.TokenKind.CHANGE_TIME and token.time_change % 10 == 5:
                toggles.append(0)
            elif token.kind is vcd.reader.TokenKind.CHANGE_VECTOR and toggles:
                code, value = token.vector_change
                toggles[-1] += (values.get(code, 0) ^ int(value)).bit_count()
                values[code] = int(value)
    return np.array([toggles]) - 8  # the test bench's stimulus


def write_files(directory: Path) -> Iterator[tuple[str, Path, str, Callable[[Path], Any]]]:
    """Yield each format's name and file, and its peer's name and reader."""
    rng = np.random.default_rng(0)
    traces = rng.normal(500, 20, (TRACE_COUNT, SAMPLE_COUNT)).astype("i2")
    filters = {
        "LZF": {"compression": "lzf"},
        "Zstandard": hdf5plugin.Zstd(),
        "Blosc": hdf5plugin.Blosc(),
        "LZ4": hdf5plugin.LZ4(),
    }
    for name, options in filters.items():
        with h5py.File(path := directory / f"{name}.h5", "w") as file:
            file.create_dataset("traces", data=traces, chunks=(100, SAMPLE_COUNT), **options)
        yield f"HDF5 with {name}", path, "h5py", read_hdf5
    for version in 2, 3:
        zarr.create_array(path := directory / f"{version}.zarr", data=traces, zarr_format=version)
        yield f"Zarr {version}", path, "zarr", lambda path: zarr.open_array(path)[:]
    scipy.io.savemat(path := directory / "a.mat", {"run": {"traces": traces}}, do_compression=True)
    yield (
        "a compressed MATLAB struct",
        path,
        "SciPy",
        lambda path: scipy.io.loadmat(path)["run"][0, 0]["traces"],
    )
    instrument_files.write_database(path := directory / "a.db", traces, traces[:, :8])
    yield "SQLite", path, "sqlite3", read_database
    with (path := directory / "a.npy").open("wb") as stream:
        for block in np.split(traces, 100):
            np.save(stream, block)
    yield "appended NPY", path, "NumPy", read_appended_npy
    (path := directory / "a.bin").write_bytes(instrument_files.encode_keysight({"1": traces}))
    yield "Keysight", path, "NumPy", read_keysight
    (path := directory / "a.wfm").write_bytes(instrument_files.encode_tektronix(traces))
    yield "Tektronix", path, "NumPy", read_tektronix
    with gzip.open(path := directory / "a.csv.gz", "wb", 1) as text:
        np.savetxt(text, traces[:2000], "%d", ",")
    yield "gzip CSV", path, "pandas", lambda path: pd.read_csv(path, header=None).to_numpy()
    registers = rng.integers(0, 2**32, (1000, 32))
    (path := directory / "a.vcd").write_text(instrument_files.encode_vcd(registers, [0] * 1000))
    yield "VCD", path, "pyvcd", count_vcd_toggles


def generate_jobs() -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as directory:
        for name, path, peer_name, read in write_files(Path(directory)):
            if name == "VCD":  # one trace, so there is nothing to test
                run = lambda path=path: leakgauge.open_capture(path, scope="tb.dut").traces[:]  # noqa: E731
                yield Job("read VCD", run, partial(read, path), peer_name, np.array_equal)
                continue
            count = len(leakgauge.open_capture(path))
            yield Job(
                f"t-test from {name}",
                partial(compute_statistic, path, count),
                lambda read=read, path=path, count=count: compute_statistic(read(path), count),
                peer_name,
                partial(np.allclose, atol=1e-4),
            )
