"""Benchmark jobs and timers. Each module under jobs/ defines `generate_jobs()`."""

import ctypes
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray


@dataclass
class Job:
    name: str
    run_leakgauge: Callable[[], Any]
    run_peer: Callable[[], Any] | None = None
    peer_name: str = "SCALib"
    check_agreement: Callable[[Any, Any], bool] | None = None
    """Compares the results of run_leakgauge and run_peer; required if run_peer is set."""
    input_data: NDArray[Any] | Path | None = None
    """The job's input, if its time is to be compared with a raw read of that input."""


def measure_best_time(function: Callable[[], Any], time_budget: float = 1.0) -> tuple[float, Any]:
    """Return the minimum time over `time_budget` seconds of runs, and the last result.

    Runs at least twice unless the first run takes 2.5 s or more.
    """
    times: list[float] = []
    while (
        not times
        or (sum(times) < time_budget and len(times) < 200)
        or (len(times) < 2 < 5 / times[0])
    ):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def measure_interleaved(
    *functions: Callable[[], Any], round_count: int = 3
) -> list[tuple[float, Any]]:
    """Apply measure_best_time to each function in rounds, to cancel drift in machine speed."""
    best = [measure_best_time(function, 1 / round_count) for function in functions]
    for _ in range(1, round_count if max(seconds for seconds, _ in best) < 1 else 1):
        best = [
            (min(seconds, measure_best_time(function, 1 / round_count)[0]), result)
            for function, (seconds, result) in zip(functions, best, strict=True)
        ]
    return best


BUILD_DIRECTORY = Path(__file__).parents[1] / "build"
OPTIONS: dict[str, Any] = {}
"""Options from speed.py's command line, passed to every leakgauge call."""


def capture_stdout(*command: Any) -> str:
    return subprocess.check_output([str(argument) for argument in command], text=True)


def get_byte_count(source: NDArray[Any] | Path) -> int:
    return source.stat().st_size if isinstance(source, Path) else source.nbytes


def read_raw_bytes(source: NDArray[Any] | Path) -> None:
    library = ctypes.CDLL(str(BUILD_DIRECTORY / "bench/libbandwidth.so"))
    sizes = ctypes.c_size_t(get_byte_count(source)), ctypes.c_size_t(len(os.sched_getaffinity(0)))
    if isinstance(source, Path):
        with source.open("rb") as file:
            library.read_file(file.fileno(), *sizes)
    else:
        library.read_array(source.ctypes.data_as(ctypes.c_void_p), *sizes)
