"""The tests that SCALib lacks, compared with SciPy; the plan and simulate commands."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import leakgauge as lg
import numpy as np
from scipy import stats
from timing import OPTIONS, Job


def generate_jobs() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    traces = np.rint(20 * rng.standard_normal((100_000, 500), np.float32)).astype(np.int8)
    labels, name = rng.integers(0, 256, len(traces)), "256 classes, 100,000 x 500 int8"

    def run_leakgauge(test: str, null: str = "chi2") -> Any:
        return lg.detect(traces, labels=labels, test=test, null=null, **OPTIONS).statistic[0]

    def run_scipy_anova() -> Any:
        return stats.f_oneway(*(traces[labels == c].astype(float) for c in range(256))).statistic

    def run_scipy_chi2() -> Any:
        tables = (
            np.bincount(labels * 256 + x.view(np.uint8), minlength=65536).reshape(256, 256)
            for x in traces.T
        )
        return [stats.chi2_contingency(table[:, table.any(0)]).statistic for table in tables]

    yield Job(
        f"ANOVA, {name}",
        lambda: run_leakgauge("anova", "auto"),
        run_scipy_anova,
        "SciPy",
        np.allclose,
    )
    yield Job(
        f"chi-square by formula, {name}",
        lambda: run_leakgauge("chi2"),
        run_scipy_chi2,
        "SciPy",
        np.allclose,
    )
    for test in "chi2", "dmi", "cmi":
        yield Job(
            f"{test} with permutations, {name}", lambda test=test: run_leakgauge(test, "auto")
        )
    for alpha in 0.05, 1e-5:
        yield Job(
            f"plan for CMI at SNR 2^-4, alpha {alpha}",
            lambda alpha=alpha: lg.plan(test="cmi", snr=2**-4, alpha=alpha, **OPTIONS),
        )
    with TemporaryDirectory() as directory:
        file, shape = Path(directory, "simulated.npy"), (100_000, 1000)
        yield Job(
            "simulate, 100,000 x 1,000 float32, to a file",
            lambda: lg.simulate(file, traces=shape[0], samples=shape[1], **OPTIONS),
            lambda: np.save(Path(directory, "noise.npy"), rng.standard_normal(shape, np.float32)),
            "NumPy's noise alone",
            lambda *_: (
                np.load(file, mmap_mode="r").nbytes
                == np.load(Path(directory, "noise.npy"), mmap_mode="r").nbytes
            ),
        )
