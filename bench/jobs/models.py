"""LDA and regression LDA against SCALib, and CPA on hypotheses against a matrix product."""

from collections.abc import Iterator
from typing import Any

import leakgauge as lg
import numpy as np
from scalib.modeling import Lda, LdaAcc, RLDAClassifier
from timing import OPTIONS, Job

TRACE_COUNT = 50_000


def are_posteriors_close(log_posteriors: Any, posteriors: Any) -> bool:
    return bool(abs(np.exp(log_posteriors) - posteriors).sum(-1).mean() < 0.05)


def create_lda_job(variable_count: int, poi_count: int, dims: int, scored_count: int) -> Job:
    rng = np.random.default_rng(0)
    traces = rng.integers(-500, 500, (TRACE_COUNT, 1000), np.int16)
    labels = rng.integers(0, 256, (TRACE_COUNT, variable_count), np.uint16)
    pois = [sorted(rng.choice(1000, poi_count, replace=False).tolist()) for _ in labels.T]
    for samples, values in zip(pois, labels.T, strict=True):
        means = rng.normal(0, 60, (256, dims)) @ rng.normal(size=(dims, poi_count))
        traces[:, samples] += means.astype(np.int16)[values]

    def run_leakgauge() -> Any:
        model = lg.Lda(classes=256, pois=pois, dims=dims).update(traces, labels).result()
        return model.predict_log_proba(traces[:scored_count]).transpose(1, 0, 2)

    def run_peer() -> Any:
        sums = LdaAcc(pois=pois, nc=256)
        sums.fit_u(traces, labels)
        return Lda(sums, p=dims).predict_proba(traces[:scored_count])

    name = f"LDA, {variable_count} variables x {poi_count} points, {TRACE_COUNT:,} fitted, {scored_count:,} scored"
    return Job(name, run_leakgauge, run_peer, check_agreement=are_posteriors_close)


def create_rlda_job(bits: int, sample_count: int, dims: int, scored_count: int) -> Job:
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2**bits, (TRACE_COUNT, 1))
    signal = (labels >> np.arange(bits) & 1) @ rng.normal(0, 60, (bits, sample_count))
    traces = (signal + rng.integers(-500, 500, signal.shape)).astype(np.int16)

    def run_leakgauge() -> Any:
        model = lg.Rlda(bits=bits, dims=dims).update(traces, labels).result()
        return model.predict_log_proba(traces[:scored_count])[:, 0]

    def run_peer() -> Any:
        classifier = RLDAClassifier(bits, dims)
        classifier.fit_u(traces, labels.astype(np.uint64))
        classifier.solve()
        return classifier.predict_proba(traces[:scored_count], 0)

    name = f"RLDA, {bits} bits x {sample_count} points, {TRACE_COUNT:,} fitted, {scored_count:,} scored"
    return Job(name, run_leakgauge, run_peer, check_agreement=are_posteriors_close)


def create_hypotheses_job(trace_count: int, candidate_count: int, sample_count: int) -> Job:
    rng = np.random.default_rng(0)
    hypotheses = rng.normal(size=(trace_count, candidate_count))
    traces = rng.normal(size=(trace_count, sample_count))
    traces[:, 7] += hypotheses[:, 100]
    return Job(
        f"CPA on hypotheses, {candidate_count:,} candidates, {trace_count:,} x {sample_count:,} float64",
        lambda: lg.attack(traces, hypotheses=hypotheses, **OPTIONS),
        lambda: hypotheses.T @ traces,
        "OpenBLAS's product alone",
        lambda actual, product: bool(actual.bytes[0]["subkey"] == product.max(1).argmax()),
    )


def generate_jobs() -> Iterator[Job]:
    yield create_lda_job(8, 70, 4, 5000)
    yield create_lda_job(2, 200, 8, 5000)
    yield create_lda_job(16, 12, 2, 100)
    yield create_rlda_job(16, 100, 3, 200)
    yield create_hypotheses_job(5000, 3329, 1000)
