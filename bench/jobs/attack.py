"""CPA, templates and key enumeration."""

from collections.abc import Iterator
from typing import Any

import aes
import leakgauge as lg
import numpy as np
from numpy.typing import NDArray
from scalib.attacks import Cpa
from scalib.metrics import SNR
from scalib.modeling import Lda, LdaAcc
from timing import Job

KEY = np.frombuffer(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"), np.uint8)
Array = NDArray[Any]


def _generate_capture(traces: int, samples: int) -> tuple[Array, Array, Array]:
    """Return noise traces, plaintexts and ciphertexts."""
    rng = np.random.default_rng(0)
    plaintext = rng.integers(0, 256, (traces, 16), np.uint8)
    noise = rng.integers(-60, 60, (traces, samples), np.int16)
    for _ in range(2 if samples < 1000 else 0):  # templates assume Gaussian noise
        noise += rng.integers(-60, 60, noise.shape, np.int16)
    return noise, plaintext, aes.encrypt_blocks(plaintext, KEY)


def _generate_cpa_jobs() -> Iterator[Job]:
    traces, plaintext, ciphertext = _generate_capture(100_000, 5000)
    traces[:, 100:116] += aes.HW[aes.SBOX[plaintext ^ KEY]].astype(np.int16) * 3
    traces[:, 200:216] += (
        aes.HW[aes.compute_states(plaintext, KEY)[-2] ^ ciphertext].astype(np.int16) * 3
    )
    models = np.tile(aes.HW[aes.SBOX][None, :, None].astype(float), (16, 1, 5000))

    def run_peer() -> bytes:
        cpa = Cpa(256, Cpa.Xor)
        cpa.fit_u(traces, plaintext.astype(np.uint16))
        correlation = cpa.get_correlation(models)
        return bytes(np.maximum(correlation.max(2), -correlation.min(2)).argmax(1).tolist())

    def attack_last_round() -> Any:
        return lg.run("attack", traces, ciphertext=ciphertext, target="last-round-xor")

    yield Job(
        "CPA, 16 bytes, 100,000 x 5,000 int16",
        lambda: lg.run("attack", traces, plaintext=plaintext, target="sbox-out"),
        run_peer,
        check_agreement=lambda actual, expected: bool(
            actual.key == expected.hex() == KEY.tobytes().hex()
        ),
    )
    yield Job(
        "CPA on last-round-xor, the same traces",
        attack_last_round,
        lambda: lg.run("attack", traces, plaintext=plaintext, target="sbox-out"),
        peer_name="our first round",
        check_agreement=lambda last, first: bool(last.key == first.key),
    )


def _create_template_job(points: int = 32, dimensions: int = 4, half: int = 50_000) -> Job:
    """Both sides select POIs by SNR, profile 256 classes on one half and score the other half."""
    traces, plaintext, _ = _generate_capture(2 * half, 16 * points)
    values = aes.SBOX[plaintext ^ KEY].astype(np.uint16)
    rng = np.random.default_rng(1)
    for byte in range(16):
        means = rng.normal(0, 8, (256, dimensions)) @ rng.normal(size=(dimensions, points))
        traces[:, byte * points : (byte + 1) * points] += means.astype(np.int16)[values[:, byte]]

    def run_leakgauge() -> float:
        options = {"plaintext": plaintext, "key": KEY.tobytes().hex(), "points": points}
        result = lg.run("attack", traces, method="template", model="id", **options)
        return float(result.template["perceived_information"])

    def run_peer() -> float:
        snr = SNR(256)
        snr.fit_u(traces[:half], values[:half])
        sums = LdaAcc(pois=np.argsort(snr.get_snr())[:, -points:].tolist(), nc=256)
        sums.fit_u(traces[:half], values[:half])
        model, total = Lda(sums, p=dimensions), 0.0
        for first in range(half, 2 * half, 2000):
            rows = slice(first, first + 2000)
            predicted = model.predict_proba(traces[rows])
            total += np.log2(np.take_along_axis(predicted, values[rows].T[..., None], 2)).sum()
        return 8 + total / half / 16

    name = f"LDA templates, 16 bytes x {points} points, {half:,} traces fitted and as many scored"
    return Job(
        name,
        run_leakgauge,
        run_peer,
        check_agreement=lambda actual, expected: bool(actual >= expected),
    )


def _generate_enumeration_jobs() -> Iterator[Job]:
    traces, plaintext, ciphertext = _generate_capture(200, 16)
    texts = {"plaintext": plaintext, "ciphertext": ciphertext}
    for target in ["sbox-out", "last-round"]:

        def enumerate_keys(target: str = target) -> None:
            assert lg.run("attack", traces, target=target, **texts).keys_tried == 2**24

        yield Job(f"Trying 2^24 keys in score order, {target}", enumerate_keys)


def generate_jobs() -> Iterator[Job]:
    yield from _generate_cpa_jobs()
    yield _create_template_job()
    yield from _generate_enumeration_jobs()
