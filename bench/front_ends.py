"""Benchmark the C API, Python and the program, thread and size scaling, and small inputs."""

import re
import subprocess
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import leakgauge as lg
import numpy as np
from timing import BUILD_DIRECTORY, capture_stdout, measure_best_time

ROWS, SAMPLES = 100_000, 5000
JOBS = [
    ("detect", "labels", 1, 2, {}),
    ("detect", "labels", 1, 2, {"order": 3}),
    ("snr", "labels", 16, 256, {}),
    ("attack", "plaintext", 16, 256, {"target": "sbox-out"}),
]


def run_program(*arguments: Any) -> None:
    subprocess.run(
        [BUILD_DIRECTORY / "leakgauge", *map(str, arguments)], stdout=subprocess.DEVNULL, check=True
    )


def measure_peak_heap(*arguments: Any) -> int:
    """Return the program's peak RssAnon in bytes, polled every millisecond; excludes mapped files."""
    peak = 0
    with subprocess.Popen(
        [BUILD_DIRECTORY / "leakgauge", *map(str, arguments)], stdout=subprocess.DEVNULL
    ) as child:
        while child.poll() is None:
            sizes = re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max([peak, *(1024 * int(size) for size in sizes)])
            time.sleep(0.001)
    return peak


def measure_large_inputs(directory: Path) -> None:
    rng = np.random.default_rng(0)
    traces = rng.integers(0, 4096, (ROWS, SAMPLES), np.int16)
    np.save(directory / "large.npy", traces)
    print(
        "| job | C, ms | Python / C | program, from a cached file / C | 1 thread / all | all traces / a tenth |"
    )
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for command, role, columns, classes, options in JOBS:
        values = rng.integers(0, classes, (ROWS, columns), np.uint8)
        np.save(directory / "values.npy", values)
        option_arguments = [argument for pair in options.items() for argument in pair]
        flags = [f"--{name}={value}" for name, value in options.items()]

        def time_python_api(
            rows: int = ROWS, job: Any = (command, role, values, options), **extra_options: Any
        ) -> float:
            command, role, values, options = job
            return measure_best_time(
                lambda: (
                    lg.Analysis(command, **options, **extra_options)
                    .add(traces[:rows], **{role: values[:rows]})
                    .result()
                )
            )[0]

        c_seconds = float(
            capture_stdout(
                BUILD_DIRECTORY / "bench/through_c",
                command,
                ROWS,
                SAMPLES,
                role,
                columns,
                classes,
                *option_arguments,
            )
        )
        arguments = command, directory / "large.npy", f"--{role}", directory / "values.npy", *flags
        program_seconds = measure_best_time(lambda arguments=arguments: run_program(*arguments))[0]
        python_seconds = time_python_api()
        ratios = (
            python_seconds / c_seconds,
            program_seconds / c_seconds,
            time_python_api(threads=1) / python_seconds,
            python_seconds / time_python_api(ROWS // 10),
        )
        print(
            f"| {' '.join([command, *flags])} | {1000 * c_seconds:.0f} |",
            *(f"{ratio:.2f} |" for ratio in ratios),
            flush=True,
        )


def measure_scaling(directory: Path) -> None:
    """Measure time and heap per trace, on short traces so that per-trace state dominates."""
    print(
        "| command, 10,000,000 x 32 against a tenth | time | more heap, bytes a trace |\n| --- | ---: | ---: |"
    )
    small_file, large_file = directory / "small.npy", directory / "large.npy"
    for file, traces in (small_file, 1_000_000), (large_file, 10_000_000):
        lg.simulate(file, traces=traces, samples=32, snr=0.01)
    for command, *flags in [
        ("info",),
        ("detect", "--byte", 0),
        ("detect", "--byte", 0, "--test", "chi2", "--null", "chi2"),
        ("snr",),
        ("attack",),
    ]:
        runs = [(command, file, *flags, "--memory", "128MB") for file in (small_file, large_file)]
        small_seconds, large_seconds = (
            measure_best_time(partial(run_program, *arguments), 0.3)[0] for arguments in runs
        )
        small_heap, large_heap = (measure_peak_heap(*arguments) for arguments in runs)
        name = " ".join(map(str, [command, *flags]))
        print(
            f"| {name} | {large_seconds / small_seconds:.1f} | {(large_heap - small_heap) / 9e6:.1f} |",
            flush=True,
        )


def measure_small_inputs(directory: Path) -> None:
    file, scores = directory / "tiny.npy", directory / "scores.npy"
    np.save(scores, np.random.default_rng(0).normal(size=(16, 256)))
    np.save(directory / "each.npy", np.random.default_rng(0).normal(size=(100, 1, 256)))
    print("\n| on 100 x 20 samples | ms |\n| --- | ---: |")
    for arguments in [
        ("simulate", "-o", file, "--traces", 100, "--samples", 20, "--snr", 4),
        *((command, file) for command in ("info", "detect", "snr", "attack", "ge", "evaluate")),
        *(
            ("detect", file, "--test", test, "--byte", 0)
            for test in ("cmi", "dmi", "chi2", "anova", "t2d")
        ),
        ("detect", file, "--save", directory / "state"),
        ("merge", directory / "state"),
        ("rank", scores, "--subkeys", "00" * 16),
        ("ge", "--scores", directory / "each.npy", "--subkeys", "00"),
        ("plan", "--effect", 0.1),
    ]:
        seconds = measure_best_time(lambda arguments=arguments: run_program(*arguments), 0.3)[0]
        name = " ".join(
            argument.name if isinstance(argument, Path) else str(argument)
            for argument in arguments[:4]
        )
        print(f"| {name} | {1000 * seconds:.0f} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        for section in measure_small_inputs, measure_large_inputs, measure_scaling:
            section(Path(temporary))
            print()
