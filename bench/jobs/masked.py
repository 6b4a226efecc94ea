"""Multivariate t-tests and belief propagation, compared with SCALib."""

from collections.abc import Iterator
from typing import Any

import leakgauge as lg
import numpy as np
from scalib.attacks import BPState, FactorGraph
from scalib.metrics import MTtest
from timing import Job

GRAPHS = {
    "masked S-box": ["x = k ^ p", "y = t[x]", "y = a ^ b"],
    "S-box with one mask for input and output": ["x = k ^ p", "y = t[x]", "x = a ^ m", "y = b ^ m"],
    "arithmetic masking": ["x = k + p", "y = t[x]", "y = a + b"],
    "masked AND": ["x = k ^ p", "y = x & m", "y = a ^ b"],
}


def create_tuple_job(trace_count: int, sample_count: int, tuples: Any = None) -> Job:
    """Test `tuples`, or all pairs."""
    rng = np.random.default_rng(0)
    traces = rng.normal(0, 100, (trace_count, sample_count)).astype(np.int16)
    groups = rng.integers(2, size=trace_count, dtype=np.uint16)
    options = {"test": "t2d"} if tuples is None else {"test": "multivariate", "tuples": tuples}
    pois = np.array(np.triu_indices(sample_count, 1) if tuples is None else tuples.T, np.uint32)

    def run_peer() -> Any:
        test = MTtest(d=len(pois), pois=pois)
        test.fit_u(traces, groups)
        return test.get_ttest()

    return Job(
        f"multivariate t, {pois.shape[1]} tuples of order {len(pois)}, {trace_count} traces",
        lambda: lg.Detector(**options).update(traces, groups).result().statistic,
        run_peer,
        check_agreement=lambda actual, expected: np.allclose(
            actual[tuple(pois)] if tuples is None else actual[0], expected, 4 / trace_count, 1e-6
        ),
    )


def create_propagation_job(
    name: str, value_count: int, trace_count: int, iterations: int = 6
) -> Job:
    """Compute the key's belief from noisy Hamming weights of the shares."""
    rng = np.random.default_rng(0)
    multis = sorted(set("".join(GRAPHS[name])) & set("xyabm"))
    lines = [f"NC {value_count}", "TABLE t", "VAR SINGLE k", "PUB MULTI p"]
    lines += [f"VAR MULTI {x}" for x in multis] + [f"PROPERTY {x}" for x in GRAPHS[name]]
    text, tables = "\n".join(lines), {"t": rng.permutation(value_count).astype(np.uint32)}
    public = {"p": rng.integers(value_count, size=trace_count, dtype=np.uint32)}
    weights = np.array([value.bit_count() for value in range(value_count)])
    evidence = {
        x: -((rng.normal(weights.mean(), 3, (trace_count, 1)) - weights) ** 2) / 16
        for x in set(multis) - set("xy")
    }
    probabilities = {x: np.exp(logs) for x, logs in evidence.items()}

    def run_peer() -> Any:
        state = BPState(FactorGraph(text, tables), trace_count, public)
        for variable, values in probabilities.items():
            state.set_evidence(variable, values)
        if state.is_cyclic():
            state.bp_loopy(iterations, initialize_states=True)
        else:
            state.bp_acyclic("k")
        return state.get_distribution("k")

    def compute_key_belief() -> Any:
        graph = lg.FactorGraph(text, tables)
        return graph.compute_beliefs(evidence, public, iterations, variables=["k"])["k"]

    return Job(
        f"belief propagation, {name}, {value_count} values, {trace_count} traces",
        compute_key_belief,
        run_peer,
        check_agreement=lambda actual, expected: bool(
            np.abs(np.exp(actual) - expected).sum() < 0.02
        ),
    )


def generate_jobs() -> Iterator[Job]:
    yield create_tuple_job(10_000, 1000)
    for order, count in (3, 10_000), (4, 1000):
        yield create_tuple_job(
            10_000, 1000, np.random.default_rng(0).integers(1000, size=(count, order))
        )
    for name in GRAPHS:
        yield create_propagation_job(name, 256, 3000)
    yield create_propagation_job("masked S-box", 16, 20_000)
    yield create_propagation_job("masked S-box", 4096, 200)
