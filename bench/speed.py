"""Time each job and its peer implementation, on the same data and cores; compare the results.

python bench/speed.py [MODULE...] [--threads N] [--cpu avx2] [--only TEXT]
python bench/speed.py --seed N [--count 30]

"""

import argparse
import importlib
import os
import statistics
import sys
import warnings
from functools import partial
from pathlib import Path

BENCH_DIRECTORY = Path(__file__).parent
MIN_BANDWIDTH_BYTES = 256 << 20


def main() -> None:
    modules = sorted(path.stem for path in (BENCH_DIRECTORY / "jobs").glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=modules, help=", ".join(modules))
    parser.add_argument("--threads", type=int, help="core count for leakgauge and the peer")
    parser.add_argument("--cpu", help="maximum CPU level, for modules that use timing.OPTIONS")
    parser.add_argument("--only", default="", help="run the jobs whose names contain this")
    parser.add_argument("--seed", type=int, help="run jobs drawn from this seed instead")
    parser.add_argument("--count", type=int, default=30, help="number of drawn jobs")
    options = parser.parse_args()

    # Before importing any peer: set the CPU affinity and let OpenBLAS select its kernels.
    cores = sorted(os.sched_getaffinity(0))[: options.threads]
    os.sched_setaffinity(0, cores)
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
    sys.path[:0] = [
        str(BENCH_DIRECTORY.parent / "build/python"),
        str(BENCH_DIRECTORY.parent / "tests/python"),
    ]
    import leakgauge
    import timing

    warnings.simplefilter("ignore", leakgauge.LeakgaugeWarning)

    timing.OPTIONS["cpu"] = options.cpu
    print(f"{len(cores)} cores\n")
    print("| job | ms | peer | ratio | of bandwidth |\n| --- | ---: | --- | ---: | ---: |")
    scalib_speedups, disagreements = [], 0
    if options.seed is None:
        groups = [
            importlib.import_module(f"jobs.{name}").generate_jobs() for name in options.modules
        ]
    else:
        groups = [importlib.import_module("drawn").generate_jobs(options.seed, options.count)]
    for jobs in groups:
        for job in jobs:
            if options.only not in job.name:
                continue
            functions = [job.run_leakgauge, job.run_peer] if job.run_peer else [job.run_leakgauge]
            size = 0 if job.input_data is None else timing.get_byte_count(job.input_data)
            if size >= MIN_BANDWIDTH_BYTES:
                functions.append(partial(timing.read_raw_bytes, job.input_data))
            (seconds, result), *other_timings = timing.measure_interleaved(*functions)
            peer = ratio = ""
            if job.run_peer and job.check_agreement:
                peer_seconds, expected = other_timings[0]
                peer, ratio = job.peer_name, f"{peer_seconds / seconds:.3g}"
                if job.peer_name == "SCALib":
                    scalib_speedups.append(peer_seconds / seconds)
                if not job.check_agreement(result, expected):
                    disagreements += 1
                    ratio += " DISAGREES"
            bandwidth_text = ""
            if size >= MIN_BANDWIDTH_BYTES:
                read_seconds = other_timings[-1][0]
                bandwidth_text = (
                    f"{read_seconds / seconds:.0%} of {size / read_seconds / 1e9:.0f} GB/s"
                )
            print(
                f"| {job.name} | {1000 * seconds:.3g} | {peer} | {ratio} | {bandwidth_text} |".replace(
                    "e+0", "e"
                ),
                flush=True,
            )
    if scalib_speedups:
        mean = statistics.geometric_mean(scalib_speedups)
        print(f"\nAgainst SCALib: geometric mean {mean:.2f}, lowest {min(scalib_speedups):.2f}")
    sys.exit(1 if disagreements else 0)


if __name__ == "__main__":
    main()
