"""Guessing entropy as a validation metric, after each epoch of training a small network."""

from pathlib import Path
from tempfile import TemporaryDirectory

import leakgauge as lg
import numpy as np

with TemporaryDirectory() as directory:
    simulation = lg.simulate(
        Path(directory, "t.npy"), traces=30_000, samples=20, snr=0.1, byte=0, target="sbox-in"
    )
    traces, plaintext = (
        np.load(Path(directory, "t.npy")),
        np.load(Path(directory, "t_plaintext.npy")),
    )
key = bytes.fromhex(simulation.key)
classes = np.unpackbits(plaintext[:, :1] ^ key[0], axis=1).sum(axis=1)  # Hamming weights
train, validation = slice(0, 20_000), slice(20_000, None)

inputs = np.c_[traces, np.ones(len(traces))]
weights = np.random.default_rng(0).normal(0, 0.1, (inputs.shape[1], 9))


def predict_probabilities(rows):
    odds = np.exp(inputs[rows] @ weights)
    return odds / odds.sum(axis=1, keepdims=True)


for epoch in range(1, 6):
    for _ in range(5):
        error = predict_probabilities(train) - np.eye(9)[classes[train]]
        weights -= inputs[train].T @ error / len(error)
    curve = lg.guessing_entropy(
        predictions=predict_probabilities(validation),
        plaintext=plaintext[validation],
        key=key,
        target="sbox-in",
        byte=0,
        at=[30, 300],
    )
    print(f"epoch {epoch}: log2 GE at 30 and 300 traces {curve.log2_ge.round(2)}")
