"""Alignment and the attacks that SCALib lacks, compared with scared. Results must match."""

from collections.abc import Iterator
from typing import Any

import aes
import ciphers
import leakgauge as lg
import numpy as np
import scared
from timing import OPTIONS, Job

KEY = np.arange(16, dtype=np.uint8)


def generate_capture(rows: int, samples: int, *, masked: bool = False) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    plaintext = rng.integers(0, 256, (rows, 16), np.uint8)
    traces = rng.integers(-30, 30, (rows, samples), np.int16)
    values = aes.SBOX[plaintext ^ KEY]
    if masked:
        mask = rng.integers(0, 256, (rows, 1), np.uint8)
        values = np.hstack([values ^ mask, mask])
    traces[:, : values.shape[1]] += 12 * aes.HW[values].astype(np.int16)
    return traces, plaintext


def create_attack_job(
    method: str,
    attack_class: Any,
    leakage: Any,
    rows: int,
    samples: int,
    subkey_count: int,
    **options: Any,
) -> Job:
    traces, plaintext = generate_capture(rows, samples, masked=method == "cpa2")
    products = [scared.preprocesses.high_order.CenteredProduct()] if method == "cpa2" else []
    source = scared.traces.read_ths_from_ram(traces, plaintext=plaintext)

    def run_peer() -> bytes:
        attack = attack_class(
            selection_function=scared.aes.selection_functions.encrypt.FirstSubBytes(
                words=np.arange(subkey_count)
            ),
            model=leakage,
            discriminant=scared.maxabs,
        )
        attack.run(scared.Container(source, preprocesses=products))
        return bytes(attack.scores.argmax(0).tolist())

    return Job(
        f"{method}, {subkey_count} x 256 guesses, {rows:,} x {samples:,} int16",
        lambda: lg.attack(
            traces,
            plaintext=plaintext,
            method=method,
            target="sbox-out",
            byte=range(subkey_count),
            **options,
            **OPTIONS,
        ),
        run_peer,
        "scared",
        lambda actual, expected: (
            bytes.fromhex(actual.subkeys) == expected == KEY[:subkey_count].tobytes()
        ),
    )


def create_alignment_job(rows: int, samples: int) -> Job:
    rng = np.random.default_rng(0)
    shifts = rng.integers(0, 100, rows)
    waveform = rng.integers(-1000, 1000, samples + 100, np.int16)
    traces = waveform[shifts[:, None] + np.arange(samples)] + rng.integers(
        -99, 99, (rows, samples), np.int16
    )
    groups, pattern = np.arange(rows) % 2, traces[0, 1000:1300]

    def run_peer() -> Any:
        offsets = [
            scared.signal_processing.correlation(trace, pattern).argmax() for trace in traces
        ]
        aligned = np.array(
            [trace[offset : offset + 300] for trace, offset in zip(traces, offsets, strict=True)]
        )
        return aligned[groups == 0].mean(0) - aligned[groups == 1].mean(0)

    return Job(
        f"alignment, {rows:,} x {samples:,} int16",
        lambda: lg.detect(traces, labels=groups, align="1000:1300", window="1000:1300", **OPTIONS),
        run_peer,
        "scared",
        lambda actual, difference: np.allclose(actual.difference[0], difference),
    )


def create_des_job(rows: int, samples: int) -> Job:
    rng = np.random.default_rng(0)
    plaintext = rng.integers(0, 256, (rows, 8), np.uint8)
    traces = rng.integers(-30, 30, (rows, samples), np.int16)
    outputs = ciphers.run_des(plaintext, KEY[:8].tobytes())[1][0]
    traces[:, :8] += 12 * outputs.reshape(rows, 8, 4).sum(2, np.int16)
    source = scared.traces.read_ths_from_ram(traces, plaintext=plaintext)

    def run_peer() -> bytes:
        attack = scared.CPAAttack(
            selection_function=scared.des.selection_functions.encrypt.FirstSboxes(),
            model=scared.HammingWeight(),
            discriminant=scared.maxabs,
        )
        attack.run(scared.Container(source))
        return bytes(attack.scores.argmax(0).tolist())

    return Job(
        f"DES CPA, 8 x 64 guesses, {rows:,} x {samples:,} int16",
        lambda: lg.attack(traces, plaintext=plaintext, cipher="des", **OPTIONS),
        run_peer,
        "scared",
        lambda actual, expected: bytes.fromhex(actual.subkeys) == expected,
    )


def generate_jobs() -> Iterator[Job]:
    weight = scared.HammingWeight()
    yield create_attack_job(
        "dom", scared.DPAAttack, scared.Monobit(0), 20_000, 2000, 16, model="bit0"
    )
    yield create_attack_job("cpa2", scared.CPAAttack, weight, 20_000, 50, 16)
    yield create_attack_job("mia", scared.MIAAttack, weight, 5000, 100, 2)
    yield create_des_job(20_000, 2000)
    yield create_alignment_job(3000, 5000)
