"""A pulsed AES device, and the defects of real captures."""

import aes
import numpy as np

KEY = bytes(range(16, 32))
PULSE = np.array([0.5, 1.0, 0.4, 0.1])


def generate_amplitudes(rng, trace_count, cycle_count=130):
    """Return plaintexts, and pulse amplitudes of which 16 leak the S-box outputs."""
    plaintext = rng.integers(0, 256, (trace_count, 16), np.uint8)
    amplitudes = np.tile(rng.uniform(8, 50, cycle_count), (trace_count, 1))
    amplitudes[:, 30:94:4] += aes.HW[aes.SBOX[plaintext ^ np.frombuffer(KEY, np.uint8)]]
    return plaintext, amplitudes


def digitize_amplitudes(rng, amplitudes, noise=1.5):
    signal = np.kron(amplitudes, PULSE)
    return np.rint(16 * (signal + rng.normal(0, noise, signal.shape))).astype(np.int16)


def insert_delays(rng, amplitudes, probability=0.1):
    trace_count, cycle_count = amplitudes.shape
    cycles = np.arange(cycle_count) + (rng.random(amplitudes.shape) < probability).cumsum(1)
    delayed = np.ones((trace_count, 2 * cycle_count))
    np.put_along_axis(delayed, cycles, amplitudes, 1)
    return delayed[:, : cycle_count + 10]


def add_jitter(rng, traces, max_shift=60):
    starts = rng.integers(0, max_shift, (len(traces), 1))
    return np.take_along_axis(traces, starts + np.arange(traces.shape[1] - max_shift), 1)


def add_sine(rng, traces, cycle_count):
    phases = rng.random((len(traces), 1)) + np.linspace(0, cycle_count, traces.shape[1])
    return (traces + 900 * np.sin(2 * np.pi * phases)).astype(np.int16)


def add_glitches(rng, traces):
    traces = traces.copy()
    traces[[17, 333]] = rng.integers(-30000, 30000, (2, traces.shape[1]))
    return traces


def stretch_clock(rng, traces):
    samples = np.arange(traces.shape[1])
    return np.array([np.interp(samples * rng.uniform(0.97, 1.03), samples, row) for row in traces])


DEFECTS = {
    "jitter": add_jitter,
    "hum": lambda rng, traces: add_sine(rng, traces, 0.4),
    "interference": lambda rng, traces: add_sine(rng, traces, 23.3),
    "glitches": add_glitches,
    "gain": lambda rng, traces: traces * rng.uniform(0.5, 1.5, (len(traces), 1)),
    "clock drift": stretch_clock,
}


def simulate_defects(seed, names, trace_count=800):
    """Return (segments, plaintext). `names` are keys of DEFECTS, "delays" or "offsets"."""
    rng = np.random.default_rng(seed)
    plaintext, amplitudes = generate_amplitudes(rng, trace_count)
    if "delays" in names:
        amplitudes = insert_delays(rng, amplitudes)
    traces = digitize_amplitudes(rng, amplitudes)
    for name in names:
        traces = DEFECTS[name](rng, traces) if name in DEFECTS else traces
    if "offsets" not in names:
        return [traces], plaintext
    return [
        part + rng.integers(-1200, 1200, traces.shape[1], np.int16) for part in np.split(traces, 4)
    ], plaintext
