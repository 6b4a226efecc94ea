"""Mather et al.'s case studies: flagged samples compared with leaking and exploitable samples.

Runs on a simulated software AES, and on DPA Contest v2 if LEAKGAUGE_TEST_DATA is set.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import leakgauge as lg
import numpy as np
from statsmodels.stats.multitest import multipletests

FALSE_DISCOVERY_RATES = [0.5, 0.05, 0.005]


def find_exploitable_samples(file: Path, target: str) -> set[int]:
    """Return the samples where CPA, DoM or MIA ranks the correct subkey first with p < 1e-3."""
    exploitable: set[int] = set()
    for sample in range(lg.info(file, first=1).samples):
        for method in "cpa", "dom", "mia":
            result = lg.attack(
                file, method=method, target=target, byte=0, window=(sample, sample + 1)
            )
            if result.bytes[0].rank == 1 and result.bytes[0].log10_p < -3:
                exploitable.add(sample)
                break
    return exploitable


def run_case_study(
    title: str, file: Path, target: str, model: str, leaking_samples: set[int] | None
) -> None:
    exploitable = find_exploitable_samples(file, target)
    tests: dict[str, dict[str, Any]] = {
        "t, bit 0": {"model": "bit0"},
        "ANOVA": {"test": "anova", "model": model},
        "CMI": {"test": "cmi", "model": model},
        "CMI, counted": {"test": "cmi", "model": model, "null": "counted"},
        "DMI": {"test": "dmi", "model": model},
        "DMI, chi-square null": {"test": "dmi", "model": model, "null": "chi2"},
    }
    print(
        f"\n{title}: the attacks break {len(exploitable)} samples"
        + (f", and {len(leaking_samples)} leak" if leaking_samples else "")
    )
    print("Flagged / of those, broken" + (" / false" if leaking_samples else ""))
    print(
        "\n| test | uncorrected |",
        " | ".join(f"BH {rate}" for rate in FALSE_DISCOVERY_RATES),
        "|\n|",
        " --- |" * 5,
    )
    for name, options in tests.items():
        p_values = (
            10 ** lg.detect(file, target=target, byte=0, correction="none", **options).log10_p[0]
        )
        cells = []
        for rejected in [p_values <= 0.05] + [
            multipletests(p_values, rate, "fdr_bh")[0] for rate in FALSE_DISCOVERY_RATES
        ]:
            flagged = set(np.flatnonzero(rejected).tolist())
            cells.append(
                f"{len(flagged)} / {len(flagged & exploitable)}"
                + (f" / {len(flagged - leaking_samples)}" if leaking_samples else "")
            )
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    with TemporaryDirectory() as directory:
        file = Path(directory, "software.npy")
        simulation = lg.simulate(
            file, traces=32_000, samples=2000, adc=8, byte=0, width=40, snr=0.025
        )
        run_case_study(
            "Simulated software AES, 32,000 x 2,000",
            file,
            "sbox-out",
            "id",
            set(simulation.leaking_samples),
        )
    if data_directory := os.environ.get("LEAKGAUGE_TEST_DATA"):
        run_case_study(
            "DPA Contest v2, 20,000 x 50",
            Path(data_directory, "dpav2/dpa_v2_sub.ets"),
            "last-round-xor",
            "id",
            None,
        )


if __name__ == "__main__":
    main()
