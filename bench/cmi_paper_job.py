"""Mather et al.'s job: CMI of 256 classes on 80,000 x 50,000 int8, with 1% of samples leaking.

python bench/cmi_paper_job.py [--device opencl] [--samples N]; it writes a 4 GB temporary file.
"""

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import BUILD_DIRECTORY, capture_stdout

TRACES, HEAP_LIMIT = 80_000, 2_000_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, default=50_000)
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        directory, program = Path(temporary), BUILD_DIRECTORY / "leakgauge"
        file = directory / "job.npy"
        simulation = json.loads(
            capture_stdout(
                program,
                "simulate",
                "-o",
                file,
                "--traces",
                TRACES,
                "--samples",
                options.samples,
                "--adc",
                8,
                "--byte",
                0,
                "--width",
                options.samples // 100,
                "--snr",
                0.1,
                "--json",
            )
        )
        leaking = simulation["leaking_samples"]
        column, labels = (
            np.load(file, mmap_mode="r")[:, leaking[0]],
            np.load(directory / "job_plaintext.npy")[:, 0],
        )
        (directory / "slice").write_bytes(column.tobytes() + labels.tobytes())
        reference_bits, _, direct_seconds = map(
            float,
            capture_stdout(
                BUILD_DIRECTORY / "bench/direct_cmi", directory / "slice", TRACES, 20
            ).split(),
        )
        print(
            f"The direct computation takes {1000 * direct_seconds:.1f} ms an estimate on one core."
        )
        for extra_options in [], ["--permutations", "1000"]:
            command = [
                program,
                "detect",
                file,
                "--test",
                "cmi",
                "--target",
                "plaintext",
                "--byte",
                "0",
                "--device",
                options.device,
                "-o",
                directory,
                "--figures",
                "none",
                *extra_options,
            ]
            limit = (
                (HEAP_LIMIT, HEAP_LIMIT)
                if options.device == "cpu"
                else resource.getrlimit(resource.RLIMIT_DATA)
            )
            before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
            subprocess.run(
                command,
                check=True,
                stdout=subprocess.DEVNULL,
                preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_DATA, limit),
            )
            seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
            detected = set(json.loads((directory / "result.json").read_text())["leaking_samples"])
            estimated_bits = np.load(directory / "statistic.npy")[0, leaking[0]]
            print(
                f"{' '.join(extra_options) or 'defaults'}: {seconds:.1f} s; {len(detected & set(leaking))} of {len(leaking)} leaks and "
                f"{len(detected - set(leaking))} false alarms; {estimated_bits:.4f} bit where the direct computation has {reference_bits:.4f}",
                flush=True,
            )
            assert abs(estimated_bits / reference_bits - 1) < 0.02
        core_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        if options.device == "cpu":
            print(
                f"Core for core, {direct_seconds * 1001 * options.samples / core_seconds:.0f} times as fast as the direct computation."
            )


if __name__ == "__main__":
    main()
