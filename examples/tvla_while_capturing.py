"""Feed a fixed-vs-random test while recording, and stop once it has found a leak."""

import leakgauge as lg
import numpy as np

rng = np.random.default_rng(1)
BATCH_SIZE, MAX_BATCHES = 2000, 50


def record_traces(groups):
    """Simulate the oscilloscope: a masked byte leaks both of its shares at sample 120."""
    values = np.where(groups == 0, 0, rng.integers(0, 256, len(groups))).astype(np.uint8)
    masks = rng.integers(0, 256, len(groups), np.uint8)
    traces = rng.normal(0, 5, (len(groups), 500))
    traces[:, 120] += np.unpackbits(np.array([values ^ masks, masks]), axis=0).sum(axis=0) - 8.0
    return np.rint(4 * traces).astype(np.int16)


# Bonferroni correction: each of the MAX_BATCHES interim tests can give a false positive.
test = lg.TTest(order=2, alpha=0.05 / MAX_BATCHES)
for _ in range(MAX_BATCHES):
    groups = rng.integers(0, 2, BATCH_SIZE)  # in random order, so that drift affects both groups
    result = test.update(record_traces(groups), groups).result()
    print(f"{result.traces_used} traces: largest |t| {np.abs(result.statistic).max():.1f}")
    if result.leak:
        break
print(result)
