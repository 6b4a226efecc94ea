"""Draw jobs from a seed: feature, shape, class count, sample type, file format and front end.

The peer gets the same file, which NumPy or h5py loads within its time, or the same array as int16.
Against the program it runs in this process, so only leakgauge pays for starting.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aes
import h5py
import leakgauge as lg
import numpy as np
from jobs import masked, models
from numpy.typing import NDArray
from scalib.attacks import Cpa
from scalib.metrics import SNR, MTtest, Ttest
from timing import BUILD_DIRECTORY, Job, capture_stdout

Array = NDArray[Any]
MAX_STATE_VALUES = 3e7  # classes x variables x samples
MIN_PROGRAM_VALUES = 1e8  # below this, a process spends most of its time starting


@dataclass
class Analysis:
    """A command, and a peer that computes the statistic whose maximum the command reports."""

    name: str
    command: str
    options: dict[str, Any]
    compute_peer_maximum: Callable[[Array], float]
    get_maximum: Callable[[dict[str, Any]], float]


def draw_integer(rng: np.random.Generator, low: float, high: float) -> int:
    """Return a log-uniform integer."""
    return int(np.exp(rng.uniform(np.log(low), np.log(max(low, high)))))


def get_peak(document: dict[str, Any]) -> float:
    return max(abs(peak["statistic"]) for peak in document["peaks"])


def draw_ttest(rng: np.random.Generator, traces: Array) -> Analysis:
    order, groups = int(rng.integers(1, 4)), rng.integers(2, size=len(traces), dtype=np.uint16)
    traces[:, 1] += 40 * groups

    def compute_maximum(values: Array) -> float:
        test = Ttest(d=order)
        test.fit_u(values, groups)
        return float(np.abs(test.get_ttest()).max())

    options = {"labels": groups, "order": order}
    return Analysis(f"t, order {order}", "detect", options, compute_maximum, get_peak)


def draw_pairs(rng: np.random.Generator, traces: Array) -> Analysis:
    width = min(traces.shape[1], draw_integer(rng, 20, (2e9 / len(traces)) ** 0.5))
    groups = rng.integers(2, size=len(traces), dtype=np.uint16)
    traces[:, 1] = np.where(groups, traces[:, 0], traces[:, 1])
    pois = np.array(np.triu_indices(width, 1), np.uint32)

    def compute_maximum(values: Array) -> float:
        test = MTtest(d=2, pois=pois)
        test.fit_u(np.ascontiguousarray(values[:, :width]), groups)
        return float(np.abs(test.get_ttest()).max())

    options = {"labels": groups, "test": "t2d", "window": f"0:{width}"}
    return Analysis(f"pairs of {width} samples", "detect", options, compute_maximum, get_peak)


def draw_snr(rng: np.random.Generator, traces: Array) -> Analysis:
    limit = min(len(traces) / 8, MAX_STATE_VALUES / traces.shape[1])
    class_count = int(rng.choice([c for c in (2, 9, 16, 256, 256, 3329, 65536) if c <= limit]))
    variable_count = min(
        draw_integer(rng, 1, 32), max(1, int(MAX_STATE_VALUES / traces.shape[1] / class_count))
    )
    labels = rng.integers(class_count, size=(len(traces), variable_count), dtype=np.uint16)
    traces[:, 1] += (80 * (labels[:, 0] % 2)).astype(np.int16) - 40

    def compute_maximum(values: Array) -> float:
        snr = SNR(class_count)
        snr.fit_u(values, labels)
        return float(np.nanmax(snr.get_snr()))

    name = f"SNR, {variable_count} x {class_count} classes"
    return Analysis(
        name,
        "snr",
        {"labels": labels},
        compute_maximum,
        lambda document: document["peaks"][0]["snr"],
    )


def draw_cpa(rng: np.random.Generator, traces: Array) -> Analysis:
    count = 16 if traces.shape[1] < 10_000 else 1
    plaintext = rng.integers(256, size=(len(traces), 16), dtype=np.uint8)
    traces[:, :count] += 10 * aes.HW[aes.SBOX[plaintext[:, :count] ^ 7]].astype(np.int16) - 40
    labels = plaintext[:, :count].astype(np.uint16)
    model = np.tile(aes.HW[aes.SBOX][None, :, None].astype(float), (count, 1, traces.shape[1]))

    def compute_best_subkey(values: Array) -> float:
        cpa = Cpa(256, Cpa.Xor)
        cpa.fit_u(values, labels)
        correlation = cpa.get_correlation(model)
        return float(np.maximum(correlation.max(2), -correlation.min(2)).argmax(1)[0])

    options = {"plaintext": plaintext, "target": "sbox-out", "byte": f"0-{count - 1}"}
    return Analysis(
        f"CPA, {count} bytes",
        "attack",
        options,
        compute_best_subkey,
        lambda document: document["bytes"][0]["subkey"],
    )


def save_traces(traces: Array, file_format: str, directory: Path) -> Callable[[], Array]:
    """Write directory/traces.FORMAT, and return the function with which the peer loads it."""
    path = directory / f"traces.{file_format}"
    if file_format == "npy":
        np.save(path, traces)
        return lambda: np.load(path, mmap_mode="r")
    with h5py.File(path, "w") as file:
        file["traces"] = traces

    def load_hdf5() -> Array:
        with h5py.File(path) as file:
            return np.asarray(file["traces"][:])

    return load_hdf5


def draw_trace_job(rng: np.random.Generator, directory: Path) -> Job:
    value_count = draw_integer(rng, 1e6, 4e8)
    row_count = draw_integer(rng, 500, min(2e6, value_count / 50))
    int16_traces = rng.integers(-60, 60, (row_count, value_count // row_count), np.int16)
    draw = rng.choice([draw_ttest, draw_ttest, draw_snr, draw_snr, draw_cpa, draw_pairs])
    analysis = draw(rng, int16_traces)
    # SCALib takes no floats, and rounding them for an SNR would cost accuracy.
    dtype = rng.choice(["int8", "int16", "int16" if draw is draw_snr else "float32"])
    traces = int16_traces.astype(dtype, copy=False)
    file_format = str(rng.choice(["array", "array", "npy", "h5"]))
    is_program = file_format != "array" and value_count > MIN_PROGRAM_VALUES and rng.random() < 0.5
    source = traces if file_format == "array" else directory / f"traces.{file_format}"
    load = (
        (lambda: int16_traces) if source is traces else save_traces(traces, file_format, directory)
    )
    arguments = [BUILD_DIRECTORY / "leakgauge", analysis.command, source, "--json"]
    for name, value in analysis.options.items() if is_program else ():
        is_array = isinstance(value, np.ndarray)
        if is_array:
            np.save(directory / f"{name}.npy", value)
        arguments += [f"--{name}", directory / f"{name}.npy" if is_array else value]

    def run_leakgauge() -> Any:
        return (
            capture_stdout(*arguments)
            if is_program
            else lg.run(analysis.command, source, **analysis.options)
        )

    def check_agreement(result: Any, expected: float) -> bool:
        document = json.loads(result) if is_program else result.to_dict()
        return bool(np.isclose(analysis.get_maximum(document), expected, rtol=0.02))

    shape = f"{row_count:,} x {traces.shape[1]:,} {dtype}"
    return Job(
        f"{analysis.name}, {shape}, {file_format}, {'program' if is_program else 'Python'}",
        run_leakgauge,
        lambda: analysis.compute_peer_maximum(load().astype(np.int16, copy=False)),
        check_agreement=check_agreement,
        input_data=source,
    )


def draw_model_job(rng: np.random.Generator) -> Job:
    kind, row_count = rng.integers(4), draw_integer(rng, 3000, 60_000)
    if kind == 0:
        tuples = rng.integers(500, size=(draw_integer(rng, 50, 5000), rng.integers(3, 5)))
        return masked.create_tuple_job(row_count, 500, tuples)
    if kind == 1:
        graph, value_count = rng.choice(list(masked.GRAPHS)), 2 ** int(rng.integers(4, 10))
        return masked.create_propagation_job(str(graph), value_count, row_count // 20)
    point_count, dims = draw_integer(rng, 10, 200), int(rng.integers(1, 7))
    if kind == 2:
        return models.create_lda_job(draw_integer(rng, 1, 16), point_count, dims, row_count // 10)
    return models.create_rlda_job(int(rng.integers(8, 17)), point_count, dims, row_count // 100)


def generate_jobs(seed: int, count: int) -> Iterator[Job]:
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        with TemporaryDirectory() as directory:
            yield (
                draw_trace_job(rng, Path(directory)) if rng.random() < 0.75 else draw_model_job(rng)
            )
