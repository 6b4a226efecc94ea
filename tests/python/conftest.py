import os
import signal
from pathlib import Path

import aes
import leakgauge as lg
import numpy as np
import pytest

# A shell starts background jobs with SIGINT ignored, and some tests send that signal.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(name="data_directory", scope="session")
def get_data_directory():
    """Return LEAKGAUGE_TEST_DATA, the directory of public captures; skip if it is unset."""
    directory = os.environ.get("LEAKGAUGE_TEST_DATA")
    if not directory:
        pytest.skip("LEAKGAUGE_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture(name="doctest_globals", scope="session")
def create_doctest_globals(tmp_path_factory):
    """Return the global variables that the docstring examples use."""
    directory = tmp_path_factory.mktemp("examples")
    key = bytes.fromhex(lg.simulate(directory / "capture.npy", traces=2000, seed=1).key)
    traces, plaintext = (
        np.load(directory / "capture.npy"),
        np.load(directory / "capture_plaintext.npy"),
    )
    groups = (aes.HW[aes.SBOX[plaintext[:, 0] ^ key[0]]] > 4).astype(int)
    capture = directory / "capture.npy"
    return {
        "np": np,
        "directory": directory,
        "capture": capture,
        "key": key,
        "traces": traces,
        "plaintext": plaintext,
        "groups": groups,
    }
