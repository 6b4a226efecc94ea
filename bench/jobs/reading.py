"""A t-test from cached 2 GB files, against the same test on an array in memory."""

import os
import struct
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import leakgauge
import numpy as np
from numpy.typing import NDArray
from timing import Job

TRACES, SAMPLES = 200_000, 5_000


def write_trs(path: Path, traces: NDArray[np.int16]) -> None:
    header = struct.pack("<BBiBBi", 0x41, 4, TRACES, 0x42, 4, SAMPLES) + b"C\x01\x02D\x02\x10\0_\0"
    with path.open("wb") as file:
        file.write(header)
        for block in np.array_split(traces, 100):
            file.write(np.pad(block, ((0, 0), (8, 0))))  # 16 bytes of data before each trace


def write_hdf5(
    path: Path, traces: NDArray[np.int16], chunks: tuple[int, int] | bool | None
) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("traces", data=traces, chunks=chunks)


def generate_jobs() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    traces = rng.integers(-2000, 2000, (TRACES, SAMPLES), np.int16)
    detect = partial(leakgauge.run, "detect", labels=rng.integers(0, 2, TRACES, np.uint8))
    writers = {
        "NPY": np.save,
        "TRS": write_trs,
        "HDF5": partial(write_hdf5, chunks=None),
        "one-trace-chunked HDF5": partial(write_hdf5, chunks=(1, SAMPLES)),
        "row-chunked HDF5": partial(write_hdf5, chunks=(100, SAMPLES)),
        "64 x 313 tiled HDF5": partial(write_hdf5, chunks=(64, 313)),
        "512 x 157 tiled HDF5": partial(write_hdf5, chunks=(512, 157)),
        "1563 x 40 tiled HDF5": partial(write_hdf5, chunks=True),
    }
    for name, write in writers.items():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / f"capture.{name.split()[-1].lower()}"
            write(path, traces)
            os.sync()  # keep writeback out of the timed runs
            for origin in "just written", "read from disk":
                detect(path)
                yield Job(
                    f"t-test from a cached {name} file, {origin}",
                    partial(detect, path),
                    partial(detect, traces),
                    "in memory",
                    lambda actual, expected: np.allclose(actual.statistic, expected.statistic),
                    path,
                )
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
