"""A failed write of an HDF5 file, and a fork during a read of one."""

import multiprocessing
import resource
import signal
import subprocess
import threading

import h5py
import leakgauge as lg
import numpy as np
import pytest
from program import PROGRAM


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))


def test_failed_hdf5_write_exits_with_status_1(tmp_path):
    process = subprocess.run(
        [PROGRAM, "simulate", "-o", tmp_path / "s.h5"],
        preexec_fn=limit_file_size, capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert (process.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "File too large" in process.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_child_forked_during_hdf5_read_can_read_hdf5(tmp_path):
    path, is_finished = tmp_path / "z.h5", threading.Event()
    traces = np.random.default_rng(0).integers(-99, 99, (300, 8000), np.int16)
    with h5py.File(path, "w") as file:
        file.create_dataset("traces", data=traces, compression="gzip")

    def read_repeatedly():
        while not is_finished.is_set():
            lg.info(path, threads=1)

    reader = threading.Thread(target=read_repeatedly)
    reader.start()
    exit_codes = []
    for _ in range(4):
        is_finished.wait(0.01)
        child = multiprocessing.get_context("fork").Process(target=lg.info, args=(path,))
        child.start()
        child.join(20)
        exit_codes.append(child.exitcode)
        child.kill()
    is_finished.set()
    reader.join()
    assert exit_codes == [0] * 4
