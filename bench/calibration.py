"""Actual over nominal false positive rate of each test at its defaults, on leak-free traces.

python bench/calibration.py [--quick] [grid|deep|evaluate ...]; exits 1 if a check fails.
"""

import argparse
import collections
import itertools
import sys
import time
import warnings
from pathlib import Path

import leakgauge as lg
import numpy as np
from scipy import stats

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
import simulated_devices as devices

DISTRIBUTIONS = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "8-bit": lambda rng, shape: (
        np.rint(20 * rng.standard_normal(shape, np.float32)).clip(-128, 127).astype(np.int8)
    ),
    "clipped": lambda rng, shape: (
        np.rint(20 * rng.standard_normal(shape, np.float32)).clip(-128, 10).astype(np.int8)
    ),
    "few-valued": lambda rng, shape: np.rint(
        0.7 * rng.standard_normal(shape, np.float32) + 0.3
    ).astype(np.int8),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape).astype(np.float32),
}
ORDERS = {"t": 5, "t2d": 1, "cmi": 1, "dmi": 1, "chi2": 1, "anova": 2, "rank": 1}

# Sparse tables, outliers and ties, where the fitted null's tail has the largest error.
# Each entry is (test, order, class count, trace count, distribution).
WORST_CASES = [
    ("anova", 1, 256, 1000, "heavy-tailed"),
    ("anova", 2, 9, 1000, "heavy-tailed"),
    ("chi2", 1, 9, 1000, "few-valued"),
    ("cmi", 1, 2, 1000, "gaussian"),
    ("cmi", 1, 9, 100, "heavy-tailed"),
    ("dmi", 1, 256, 100, "few-valued"),
]


def draw_labels(rng, classes, shape):
    """Draw uniform labels; for 9 classes, Hamming weights, which are unbalanced."""
    return rng.binomial(8, 0.5, shape) if classes == 9 else rng.integers(0, classes, shape)


def compute_log10_p_values(rng, test, order, classes, traces, labellings):
    """Return log10 p as orders x tests. Each new labelling gives independent tests."""
    labels = draw_labels(rng, classes, (len(traces), labellings))
    seed = rng.integers(2**32)
    if test == "t2d":
        pairs = [(i, (i + 1) % traces.shape[1]) for i in range(traces.shape[1])]
        return np.hstack(
            [lg.detect(traces, labels=x, test=test, pairs=pairs).log10_p for x in labels.T]
        )
    log10_p = lg.detect(traces, labels=labels, test=test, order=order, seed=seed).log10_p
    return log10_p.reshape(labellings, order, -1).transpose(1, 0, 2).reshape(order, -1)


def compute_rate_ratio(log10_p, level):
    tested = log10_p[~np.isnan(log10_p)]
    return np.mean(tested <= np.log10(level) + 1e-9) / level


def compute_attainable_ratio(rng, test, order, classes, traces):
    """Return the rate ratio at 0.05 of the best test without randomized tie-breaking."""
    if test == "t2d":
        return 1
    labels = draw_labels(rng, classes, len(traces))
    shuffles = np.transpose([rng.permutation(labels) for _ in range(1000)])
    result = lg.detect(
        traces[:, :40],
        labels=shuffles,
        test=test,
        order=order,
        null="counted",
        permutations=19,
        correction="none",
    )
    values = np.abs(result.statistic) if test == "t" else result.statistic
    values = values[order - 1 :: order]
    critical = np.sort(values, axis=0)[-51]
    return np.mean(values > critical + 1e-5 * np.abs(critical)) / 0.05


def check_grid(rng, quick):
    """Require ratios of 0.8 to 1.2 at 0.05 and at most 2 at 1e-3, plus sampling error if `quick`."""
    columns, labellings = (400, 5) if quick else (4000, 4)
    tolerance = 3.3 * np.sqrt(0.95 / 0.05 / (columns * labellings)) if quick else 0
    failure_count = 0
    print(
        "test     classes  traces",
        *(f"{distribution:>13}" for distribution in DISTRIBUTIONS),
        "\n(at 0.05, at 1e-3; * too few values to reach 0.05; ! a miss)",
    )
    for trace_count in (200,) if quick else (100, 1000, 10_000, 100_000):
        captures = [draw(rng, (trace_count, columns)) for draw in DISTRIBUTIONS.values()]
        for (test, orders), classes in itertools.product(ORDERS.items(), (2, 9, 256)):
            if classes > 2 and test in ("t", "t2d"):
                continue
            log10_p = [
                compute_log10_p_values(rng, test, orders, classes, x, labellings) for x in captures
            ]
            for order in range(orders):
                cells = []
                for values, traces in zip(log10_p, captures, strict=True):
                    ratio_at_5_percent, ratio_at_1e_3 = (
                        compute_rate_ratio(values[order], 0.05),
                        compute_rate_ratio(values[order], 1e-3),
                    )
                    attainable_ratio = 1
                    if ratio_at_5_percent < 0.8:  # discreteness depends on the labels: resample
                        cell, draws = (test, order + 1, classes), 2 if quick else 10
                        resampled = compute_log10_p_values(rng, *cell, traces[:, :400], 4 * draws)
                        ratio_at_5_percent = compute_rate_ratio(resampled[order], 0.05)
                        attainable_ratio = np.mean(
                            [compute_attainable_ratio(rng, *cell, traces) for _ in range(draws)]
                        )
                    failed = (
                        not 0.8 * attainable_ratio - tolerance
                        <= ratio_at_5_percent
                        <= 1.2 + tolerance
                        or ratio_at_1e_3 > 2 + 10 * tolerance
                    )
                    failure_count += failed
                    cells.append(
                        f"{ratio_at_5_percent:7.2f} {ratio_at_1e_3:4.1f}{'!' if failed else '*' if attainable_ratio < 1 else ' '}"
                    )
                name = f"{test} {order + 1}" if orders > 1 else test
                print(f"{name:8} {classes:7} {trace_count:7}", *cells, flush=True)
    return failure_count


def check_deep_tail(rng, quick):
    """Require a rate ratio of at most 2 at 1e-5."""
    failure_count = 0
    for test, order, classes, trace_count, distribution in [] if quick else WORST_CASES:
        log10_p = np.hstack(
            [
                compute_log10_p_values(
                    rng,
                    test,
                    order,
                    classes,
                    DISTRIBUTIONS[distribution](rng, (trace_count, 5000)),
                    5,
                )[-1]
                for _ in range(40)
            ]
        )
        failure_count += compute_rate_ratio(log10_p, 1e-5) > 2
        print(
            f"{test} order {order}, {classes} classes, {trace_count} traces, {distribution}:",
            *(f"{compute_rate_ratio(log10_p, level):.2f} at {level:g}," for level in (1e-4, 1e-5)),
            f"{log10_p.size} tests",
            flush=True,
        )
    return failure_count


def evaluate_leak_free_device(rng, metadata_kind, defects, run):
    trace_count = int(rng.integers(300, 3000 if metadata_kind == "labels" else 1000))
    if metadata_kind == "labels":
        metadata = {"labels": rng.random(trace_count) < rng.choice([0.5, 0.2])}
    else:
        metadata = devices.generate_encryptions(rng, trace_count) | {"budget": 0}
        if metadata_kind == "texts":
            del metadata["key"]
    masks = np.bitwise_count(rng.integers(0, 256, (trace_count, 8), np.uint8))
    cycle_count = int(rng.integers(30, 120 if metadata_kind == "labels" else 50))
    traces = devices.simulate_device(rng, masks, defects, cycle_count)
    return lg.evaluate(traces, seed=run, **metadata)


def check_evaluate(rng, quick):
    """Require a leak in at most 5% of leak-free captures, within binomial error, and no leak found in 90%."""
    failure_count = 0
    defect_lists = [(name,) for name in devices.DEFECTS] + list(
        itertools.combinations(list(devices.DEFECTS)[1:], 2)
    )
    for metadata_kind, run_count in (
        [("labels", 44)] if quick else [("labels", 400), ("texts", 100), ("key", 100)]
    ):
        results = [
            evaluate_leak_free_device(rng, metadata_kind, defects, run)
            for run, defects in zip(range(run_count), itertools.cycle(defect_lists))
        ]
        verdicts = collections.Counter(result.verdict for result in results)
        stages = collections.Counter(
            stage["name"] for result in results for stage in result.stages if stage["leak"]
        )
        failure_count += stats.binom.sf(verdicts["leak"] - 1, run_count, 0.05) < 0.01
        failure_count += stats.binom.cdf(verdicts["no-leak-found"], run_count, 0.9) < 0.01
        print(
            f"evaluate with {metadata_kind}: {dict(verdicts)}; by stage: {dict(stages)}", flush=True
        )
    return failure_count


def main():
    parts = {"grid": check_grid, "deep": check_deep_tail, "evaluate": check_evaluate}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", lg.LeakgaugeWarning)
    start, rng = time.monotonic(), np.random.default_rng(options.seed)
    failure_count = sum(parts[name](rng, options.quick) for name in options.parts)
    print(f"{failure_count} misses in {time.monotonic() - start:.0f} s")
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()
