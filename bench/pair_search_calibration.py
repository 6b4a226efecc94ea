"""Measure the false positive rate of `detect --search-pairs` on leak-free captures."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "build" / "python")]

import leakgauge as lg  # noqa: E402
import numpy as np  # noqa: E402

RUN_COUNT = 400
NOISE = {
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(2, shape),
    "correlated": lambda rng, shape: rng.exponential(size=shape).cumsum(1),
    "common scale": lambda rng, shape: rng.normal(size=shape) * rng.lognormal(size=(shape[0], 1)),
    "sparse": lambda rng, shape: 1.0 * (rng.random(shape) < 0.03),
}
METADATA = {
    "even groups": lambda rng, count: {"labels": rng.integers(2, size=count)},
    "5% group": lambda rng, count: {"labels": 1 * (rng.random(count) < 0.05)},
    "plaintext and key": lambda rng, count: {
        "plaintext": rng.integers(256, size=(count, 16), dtype=np.uint8),
        "key": bytes(16),
    },
}

if __name__ == "__main__":
    rng, shape = np.random.default_rng(0), (2000, 64)
    for name, generate_noise in NOISE.items():
        alarm_counts = {
            label: sum(
                lg.detect(generate_noise(rng, shape), search_pairs=True, **generate(rng, 2000)).leak
                for _ in range(RUN_COUNT)
            )
            for label, generate in METADATA.items()
        }
        print(name, alarm_counts, "of", RUN_COUNT, flush=True)
