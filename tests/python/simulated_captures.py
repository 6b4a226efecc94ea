"""Small simulated AES captures, for the tests of attacks."""

from dataclasses import dataclass

import aes
import numpy as np

KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")
CANDIDATES = np.arange(256, dtype=np.uint8)


def compute_candidate_intermediates(target, plaintext, ciphertext, byte):
    """Return the intermediate values of key byte `byte`, as traces x candidates."""
    inputs = ciphertext if target.startswith("last") else plaintext
    keyed_inputs = inputs[:, byte, None] ^ CANDIDATES
    if target == "sbox-in":
        return keyed_inputs
    values = (aes.INVERSE_SBOX if target.startswith("last") else aes.SBOX)[keyed_inputs]
    if target.endswith("xor"):
        partner_indices = (
            aes.SHIFT_ROWS if target.startswith("last") else np.argsort(aes.SHIFT_ROWS)
        )
        values ^= inputs[:, partner_indices[byte], None]
    return values


def compute_intermediates(target, states, round_offset=0):
    """Return the intermediate values as traces x bytes, `round_offset` rounds from the outer one."""
    if target.startswith("last"):
        before, after = states[-2 - round_offset], states[-1 - round_offset]
        return (before ^ after if target.endswith("xor") else before)[:, aes.SHIFT_ROWS]
    return states[round_offset] if target == "sbox-in" else aes.SBOX[states[round_offset]]


def unpack_bits(values):
    return (values[..., None] >> np.arange(8) & 1).astype(float)


@dataclass
class Capture:
    traces: np.ndarray
    plaintext: np.ndarray
    ciphertext: np.ndarray
    values: np.ndarray
    key: bytes

    def get_texts(self):
        return {"plaintext": self.plaintext, "ciphertext": self.ciphertext}


def simulate_capture(
    trace_count, noise=1.0, target="sbox-out", key=KEY, samples=21, leak=aes.HW, seed=0
):
    """Simulate byte b leaking at sample b + 2; a key over 16 bytes also leaks the adjacent round."""
    rng = np.random.default_rng(seed)
    plaintext = rng.integers(0, 256, (trace_count, 16), np.uint8)
    states = aes.compute_states(plaintext, key)
    values = compute_intermediates(target, states)
    if target == "sbox-out-xor":
        values = values ^ plaintext[:, np.argsort(aes.SHIFT_ROWS)]
    leaking_values = (
        values if len(key) == 16 else np.hstack([values, compute_intermediates(target, states, 1)])
    )
    traces = rng.normal(0, noise, (trace_count, max(samples, leaking_values.shape[1] + 2)))
    traces[:, 2 : 2 + leaking_values.shape[1]] += leak[leaking_values]
    return Capture(traces, plaintext, states[-1], values, key)


def save_capture(directory, capture, name="capture", key=False):
    """Save `capture` in `directory` and return the command-line arguments that read it."""
    paths = {
        field: directory / f"{name}-{field}.npy" for field in ["traces", "plaintext", "ciphertext"]
    }
    for field, path in paths.items():
        np.save(path, getattr(capture, field))
    text_arguments = ["--plaintext", paths["plaintext"], "--ciphertext", paths["ciphertext"]]
    return [paths["traces"], *text_arguments, *(["--key", capture.key.hex()] if key else [])]


def load_chipwhisperer_capture(data_directory):
    directory = data_directory / "chipwhisperer-aes"
    return (np.load(next(directory.rglob(f"*{name}.npy")))[:50] for name in ["traces", "textin"])
