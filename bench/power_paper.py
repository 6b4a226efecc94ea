"""Mather et al.'s Figure 1: the traces for 80% power, and the same for evaluate's family.

python bench/power_paper.py [figure|spot|family ...] [-o DIR]; the figure needs matplotlib.
"""

import argparse
import itertools
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import leakgauge as lg
import numpy as np

MODELS = ["hw", "weighted", "toggle", "zero", "variance"]
TESTS = {
    "t, best bit": {"test": "t"},
    "ANOVA": {"test": "anova"},
    "CMI": {"test": "cmi"},
    "DMI": {"test": "dmi"},
    "DMI, chi-square null": {"test": "dmi", "null": "chi2"},
}
ALPHAS, LOG2_SNRS, MAX_TRACES = [0.05, 1e-5], range(12, -15, -1), 192_000


def compute_curve(model: str, test: str, alpha: float) -> dict[int, int]:
    """Map log2 SNR to the required trace count, by decreasing SNR until MAX_TRACES is exceeded."""
    trace_counts = {}
    for log2_snr in LOG2_SNRS:
        traces = lg.plan(
            leakage=model,
            snr=2.0**log2_snr,
            alpha=alpha,
            most_traces=MAX_TRACES,
            shared_null=True,
            seed=log2_snr + 20,
            **TESTS[test],
        ).traces
        if traces is None or traces > MAX_TRACES:
            break
        trace_counts[log2_snr] = traces
    return trace_counts


def plot_curves(curves: dict[tuple[str, str, float], dict[int, int]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 6.2), layout="constrained")
    axes = figure.subplots(len(ALPHAS), len(MODELS), sharex=True, sharey=True)
    styles = dict(
        zip(
            TESTS,
            zip(["#000000", "#0072b2", "#d55e00", "#009e73", "#999999"], "os^Dx", strict=True),
            strict=True,
        )
    )
    for (model, test, alpha), trace_counts in curves.items():
        panel, (colour, marker) = axes[ALPHAS.index(alpha), MODELS.index(model)], styles[test]
        panel.semilogy(
            list(trace_counts),
            list(trace_counts.values()),
            color=colour,
            marker=marker,
            markersize=3,
            linewidth=1,
            label=test,
        )
        panel.set_title(f"{model}, alpha {alpha:g}", fontsize=10)
        panel.grid(visible=True, color="#e5e5e5")
    figure.supxlabel("log2 SNR")
    figure.supylabel("traces for 80% power")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(path, dpi=90)


def generate_figure(directory: Path) -> None:
    curves = {cell: compute_curve(*cell) for cell in itertools.product(MODELS, TESTS, ALPHAS)}
    (directory / "power.json").write_text(
        json.dumps([[*cell, trace_counts] for cell, trace_counts in curves.items()])
    )
    plot_curves(curves, directory / "power.png")
    print("| model | alpha |", " | ".join(TESTS), "|\n|", " --- |" * (len(TESTS) + 2))
    for model, alpha in itertools.product(MODELS, ALPHAS):
        cells = [
            " / ".join(f"{curves[model, test, alpha].get(x, 0):,}" for x in (4, -4, -8))
            for test in TESTS
        ]
        print(f"| {model} | {alpha:g} |", " | ".join(cells), "|")
    print("Traces at SNR 2^4 / 2^-4 / 2^-8; 0 where 192,000 are too few.", flush=True)


def check_shared_null(directory: Path) -> None:
    """Print the power under detect's own null at trace counts planned with the shared null."""
    for model, test, log2_snr, alpha in [
        ("hw", "cmi", -4, 0.05),
        ("zero", "cmi", 0, 0.05),
        ("variance", "cmi", 2, 1e-5),
        ("toggle", "dmi", -2, 0.05),
        ("weighted", "dmi", 4, 1e-5),
    ]:
        cell = {"leakage": model, "test": test, "snr": 2.0**log2_snr, "alpha": alpha}
        traces = lg.plan(shared_null=True, **cell).traces
        print(
            f"{cell}: {traces} traces; with detect's null, power {lg.plan(traces=traces, seed=1, **cell).power:.2f}",
            flush=True,
        )


def measure_evaluate_power(directory: Path) -> None:
    """Run evaluate without a key on half the traces that CMI requires (one byte, alpha 0.05)."""
    print("| model | SNR | CMI needs | evaluate finds it in half as many |\n|", " --- |" * 4)
    for model, snr in itertools.product(MODELS, [2**-4, 1]):
        required_traces, detection_count = (
            lg.plan(leakage=model, snr=snr, test="cmi", shared_null=True).traces,
            0,
        )
        trials = min(300, max(40, 30_000_000 // required_traces))
        with TemporaryDirectory() as temporary:
            file = Path(temporary, "trial.npy")
            for seed in range(trials):
                lg.simulate(
                    file, leakage=model, snr=snr, traces=required_traces // 2, samples=1, seed=seed
                )
                traces, plaintext = (
                    np.load(file.with_stem(stem)) for stem in ("trial", "trial_plaintext")
                )
                detection_count += lg.evaluate(traces, plaintext=plaintext[:, :1], seed=seed).leak
        print(
            f"| {model} | {snr:g} | {required_traces:,} | {detection_count} of {trials} |",
            flush=True,
        )


def main() -> None:
    parts = {"figure": generate_figure, "spot": check_shared_null, "family": measure_evaluate_power}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("-o", type=Path, default=Path("build"))
    options = parser.parse_args()
    for name in options.parts:
        start = time.monotonic()
        parts[name](options.o)
        print(f"{name}: {time.monotonic() - start:.0f} s\n", flush=True)


if __name__ == "__main__":
    main()
