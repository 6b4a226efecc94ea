"""Simulated scores, and reference guessing entropy (GE) estimators independent of the library."""

from itertools import product

import numpy as np
from aes import HW, SBOX
from scipy.signal import convolve2d
from scipy.special import comb, log_ndtr, logsumexp, ndtr

SBOX_WEIGHTS = HW[SBOX[np.arange(256)[:, None] ^ np.arange(256)]].astype(np.float32)


def simulate_hw_scores(seed, traces, subkeys, sigma, assumed_sigma=None):
    """Return log-likelihoods for Hamming weight leakage plus noise. Every correct subkey is 0."""
    rng = np.random.default_rng(seed)
    weights = SBOX_WEIGHTS[rng.integers(256, size=(traces, subkeys))]
    leakage = weights[..., :1] + sigma * rng.standard_normal((traces, subkeys, 1), np.float32)
    weights -= leakage
    weights *= weights
    weights *= -0.5 / (assumed_sigma or sigma) ** 2
    return weights


def compute_exact_hw_ge(sigma, traces, subkeys):
    """Return log2 GE of `simulate_hw_scores`, from the exact moment generating function."""
    squared_differences = (SBOX_WEIGHTS - SBOX_WEIGHTS[:, :1]) ** 2
    probabilities = np.array(
        [(squared_differences[:, 1:] == difference**2).mean(0) for difference in range(9)]
    ).T
    s = 0.5 + 1j * (np.arange(4000) + 0.5) * 0.01
    mgf = probabilities @ np.exp(np.outer(np.arange(9) ** 2, s * s - s) / (2 * sigma**2))
    ties = (1 + (probabilities[:, 0] ** traces).sum()) ** subkeys
    terms = ((1 + (mgf**traces).sum(0)) ** subkeys - ties) / s
    return np.log2((1 + ties) / 2 + terms.real.sum() * 0.01 / np.pi)


def compute_geea(scores, traces):
    """Return log2 GE by equation 13 of the GEEA paper, summed over all keys."""
    differences = scores.astype(float) - scores[..., :1]
    mean, variance = np.zeros(1), np.zeros(1)
    for subkey in differences.transpose(1, 0, 2):
        mean = np.add.outer(mean, subkey.mean(0)).ravel()
        variance = np.add.outer(variance, subkey.var(0)).ravel()
    return np.log2(1 + ndtr(np.sqrt(traces) * mean[1:] / np.sqrt(variance[1:])).sum())


def compute_resampled_ge(scores, traces, draws=100_000):
    """Return log2 GE by resampling traces independently per subkey and enumerating all keys."""
    rng = np.random.default_rng(1)
    differences = scores.astype(float) - scores[..., :1]
    sums = np.zeros((draws, 1))
    for subkey in differences.transpose(1, 0, 2):
        subkey_sums = sum(subkey[rng.integers(len(subkey), size=draws)] for _ in range(traces))
        sums = (sums[:, :, None] + subkey_sums[:, None]).reshape(draws, -1)
    tolerance = 1e-12 * np.abs(differences).max()
    return np.log2(0.5 + ((sums > tolerance) + (np.abs(sums) <= tolerance) / 2).sum(1).mean())


def compute_log_softmax(logits):
    return logits - logsumexp(logits, axis=-1, keepdims=True)


def simulate_shared_sample_scores(seed, traces, sigma, word_size=16, subkeys=16):
    """Return log-likelihoods for bytes that leak in one sample per word of `word_size` bytes.

    Each byte's score treats the others of its word as noise. Every correct subkey is 0.
    """
    rng = np.random.default_rng(seed)
    weights = SBOX_WEIGHTS[rng.integers(256, size=(traces, subkeys // word_size, word_size))]
    leakage = weights[..., 0].sum(2) - 4 * (word_size - 1)
    leakage += sigma * rng.standard_normal(leakage.shape, np.float32)
    weights -= leakage[..., None, None]
    weights *= weights
    weights *= -0.5 / (2 * (word_size - 1) + sigma**2)
    return weights.reshape(traces, subkeys, 256)


def compute_shared_sample_ge(sigma, traces, word_size=16, subkeys=16):
    """Return log2 GE of `simulate_shared_sample_scores`, from its joint generating function.

    A wrong candidate's Hamming weight is taken as independent of the correct one's. The sum of the
    correct weights of a word is handled by convolution, and the noise in closed form.
    """
    variance, weights = 2 * (word_size - 1) + sigma**2, np.arange(9)
    probabilities = comb(8, weights) / 256
    correct, guess = np.meshgrid(weights - 4, weights - 4, indexing="ij")

    def compute_log_mgfs(tilt):
        # The table is indexed by the sums of (guess - correct) and of correct over the wrong bytes.
        single = np.zeros((17, 9))
        single[guess - correct + 8, correct + 4] = np.outer(probabilities, probabilities) * np.exp(
            tilt * (correct**2 - guess**2) / (2 * variance)
        )
        table, log_mgfs = np.ones((1, 1)), [0.0]
        for wrong in range(1, word_size + 1):
            table = convolve2d(table, single)
            slope = tilt * np.arange(-8 * wrong, 8 * wrong + 1)[:, None] / variance
            exponent = slope * np.arange(-4 * wrong, 4 * wrong + 1) + (slope * sigma) ** 2 / 2
            exponent += 8 * (word_size - wrong) * np.log(np.cosh(slope / 2))
            log_mgfs.append(logsumexp(exponent, b=table))
        return np.array(log_mgfs)

    tilts = np.linspace(0.25, 1.2, 39)
    log_mgfs = np.array([compute_log_mgfs(tilt) for tilt in tilts])
    wrong_counts = np.array(list(product(range(word_size + 1), repeat=subkeys // word_size)))[1:]
    log_keys = np.log(comb(word_size, wrong_counts) * 255.0**wrong_counts).sum(1)
    rates = -traces * log_mgfs[:, wrong_counts].sum(2).min(0)
    return np.logaddexp(0, logsumexp(log_keys + log_ndtr(-np.sqrt(2 * rates)))) / np.log(2)
