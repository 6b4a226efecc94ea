"""Captures of a clocked device with the defects of real set-ups, for tests and calibration."""

import aes
import numpy as np

CYCLE_WAVEFORM = np.array([0.4, 1.0, 0.5, 0.1])


def render_cycles(rng, activity, noise):
    """Return traces with one clock cycle for each column of `activity`."""
    traces = np.kron(activity, CYCLE_WAVEFORM)
    return traces + rng.normal(0, noise, traces.shape)


def add_jitter(rng, traces):
    margin = traces.shape[1] // 8
    starts = rng.integers(0, margin, (len(traces), 1))
    return np.take_along_axis(traces, starts + np.arange(traces.shape[1] - margin), 1)


def add_hum(rng, traces):
    angles = rng.uniform(0, 7, (len(traces), 1)) + np.linspace(0, 3, traces.shape[1])
    return traces + 50 * np.cos(angles)


def add_glitches(rng, traces):
    traces = traces.copy()
    traces[rng.choice(len(traces), 3)] = rng.uniform(-1500, 1500, (3, traces.shape[1]))
    return traces


def add_gain_drift(rng, traces):
    return traces * np.linspace(1, rng.uniform(1.02, 1.1), len(traces))[:, None]


def add_heavy_tails(rng, traces):
    return traces + 2 * rng.standard_t(3, traces.shape)


def add_correlated_noise(rng, traces):
    noise = rng.normal(0, 1.5, traces.shape).cumsum(1)
    return traces + noise - np.pad(noise, ((0, 0), (8, 0)))[:, :-8]


DEFECTS = {
    "none": lambda rng, traces: traces,
    "jitter": add_jitter,
    "hum": add_hum,
    "glitches": add_glitches,
    "gain drift": add_gain_drift,
    "heavy tails": add_heavy_tails,
    "correlated noise": add_correlated_noise,
}


def simulate_device(rng, leakage, defects=(), cycle_count=50, noise=1.5):
    """Return int16 traces in which each column of `leakage` adds to a cycle of its own."""
    activity = np.tile(rng.uniform(8, 40, cycle_count), (len(leakage), 1))
    cycles = np.linspace(0.25 * cycle_count, 0.8 * cycle_count, leakage.shape[1]).astype(int)
    activity[:, cycles] += leakage
    traces = render_cycles(rng, activity, noise)
    for name in defects:
        traces = DEFECTS[name](rng, traces)
    return np.clip(np.rint(16 * traces), -32767, 32767).astype(np.int16)


def generate_encryptions(rng, trace_count):
    key, plaintext = (
        rng.integers(0, 256, 16, np.uint8),
        rng.integers(0, 256, (trace_count, 16), np.uint8),
    )
    return {"plaintext": plaintext, "ciphertext": aes.encrypt_blocks(plaintext, key), "key": key}
