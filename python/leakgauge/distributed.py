"""Analyses on a Dask cluster. Needs the `dask` extra.

Every task is a pure function of its inputs, so Dask can redo those of a worker that is lost.
"""

import json
import os
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed
from distributed import Client, Future

from . import _commands
from ._analyses import Analysis
from ._arrays import get_matrix_fields
from ._calls import create_handle
from ._job import Job, get_options, get_source_path
from ._native import lib
from ._result import AnyResult, LeakgaugeWarning, create_result

_PER_TRACE_OPTIONS = ("labels", "plaintext", "ciphertext", "key")
_COLUMN_SPLIT_TESTS = ("cmi", "dmi", "chi2")
_OUTPUT_OPTIONS = ("output", "figures", "save", "resume", "state")
_READING_OPTIONS = ("raw", "transpose", "channel", "decimal", "header", "clock", "trigger", "scope")

# Each task would apply these to its own part of the traces.
_UNSUPPORTED = ("every", "force", "preprocess", "progress", "sequential", "tvla")
_UNSUPPORTED_BY_ROWS = (
    "align",
    "first",
    "rows",
    "template",
    "train",
    "points",
    "covariance",
    "file_per_group",
)
_UNSUPPORTED_BY_COLUMNS = (*_OUTPUT_OPTIONS, "average", "junit", "require_effect", "sensitivity")


def _is_set(value: Any) -> bool:
    return value is not None and value is not False and not (type(value) is str and value == "none")


def _reject_options(options: dict[str, Any], names: Iterable[str], reason: str) -> None:
    if rejected := [name for name in names if _is_set(options.get(name))]:
        raise ValueError(f"unsupported option {', '.join(rejected)}: {reason}")


def _run_quietly(command: str, *inputs: Any, **options: Any) -> AnyResult:
    """Run a task; the combined result issues the warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LeakgaugeWarning)
        return _commands.run(command, *inputs, **options)


def _accumulate_part(
    command: str, traces: Any, metadata: dict[str, Any], options: dict[str, Any]
) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        state = Path(directory, "state")
        _run_quietly(
            command,
            traces,
            **options | metadata | {"show_key": True, "redact_key": None},
            save=state,
        )
        return state.read_bytes()


def _merge_states(states: list[bytes], is_one_array: bool) -> bytes:
    merged = Analysis.from_bytes(states[0])
    for state in states[1:]:
        lib.lg_analysis_mark_as_part(merged._handle, is_one_array)
        merged.merge(Analysis.from_bytes(state))
    lib.lg_analysis_mark_as_part(merged._handle, is_one_array)
    return merged.to_bytes()


def _split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `options` into those with one entry per trace or file, and the shared ones."""
    per_trace_options = {
        name: value
        for name, value in options.items()
        if name in _PER_TRACE_OPTIONS
        and (name != "key" or np.ndim(value) == 2 or isinstance(value, list))
        and value is not None
        and not get_source_path(value)
    }
    return per_trace_options, {
        name: value for name, value in options.items() if name not in per_trace_options
    }


def _list_files(traces: Any) -> list[Any]:
    files = [traces] if get_source_path(traces) else list(traces)
    if not files or not all(map(get_source_path, files)):
        raise ValueError("traces: expected a Dask array, or one or more file names")
    return files


def _submit_files(
    client: Client, command: str, files: Sequence[Any], options: dict[str, Any]
) -> list[Future]:
    per_trace_options, shared_options = _split_options(options)
    for name, values in per_trace_options.items():
        if len(values) != len(files):
            raise ValueError(f"{name}: expected one source for each of the {len(files)} files")
    if len(files) > 1 and any(_is_set(shared_options.get(name)) for name in _PER_TRACE_OPTIONS[:3]):
        raise ValueError(
            "with several files, labels, plaintext and ciphertext need one source per file"
        )
    return [
        client.submit(
            _accumulate_part,
            command,
            file,
            {name: values[i] for name, values in per_trace_options.items()},
            shared_options,
            pure=False,
        )
        for i, file in enumerate(files)
    ]


def _submit_blocks(
    client: Client, command: str, traces: da.Array, options: dict[str, Any]
) -> list[Future]:
    per_trace_options, shared_options = _split_options(options)
    for name, values in per_trace_options.items():
        if len(values) != len(traces):
            raise ValueError(
                f"{name} has {len(values)} rows, expected {len(traces)} (one per trace)"
            )
    ends = np.cumsum(traces.chunks[0])
    blocks = [slice(end - size, end) for end, size in zip(ends, traces.chunks[0], strict=True)]
    task = delayed(_accumulate_part)
    futures: list[Future] = client.compute(
        [
            task(
                command,
                traces[rows],
                {name: values[rows] for name, values in per_trace_options.items()},
                shared_options,
            )
            for rows in blocks
            if rows.stop > rows.start
        ]
    )
    return futures


def _compute_state(client: Client, command: str, traces: Any, options: dict[str, Any]) -> bytes:
    if command not in ("detect", "snr", "attack") or options.get("method") == "template":
        raise ValueError("only detect, snr and attacks without a template can be distributed")
    _reject_options(
        options, _UNSUPPORTED + _UNSUPPORTED_BY_ROWS, "each task has only some of the traces"
    )
    if is_array := isinstance(traces, da.Array):
        _reject_options(options, ("centre", *_READING_OPTIONS), "it would apply to each block")
        states = _submit_blocks(client, command, traces, options)
    else:
        states = _submit_files(client, command, _list_files(traces), options)
    while True:
        states = [
            client.submit(_merge_states, states[i : i + 4], is_array)
            for i in range(0, len(states), 4)
        ]
        if len(states) == 1:
            return bytes(states[0].result())


def accumulate(client: Client, command: str, traces: Any, **options: Any) -> Analysis:
    """Accumulate a detect, snr or attack analysis from worker-readable files or a Dask array.

    Each file or block of rows is one task, and the states are merged by tree reduction.
    `labels`, `plaintext` and `ciphertext` are arrays for a Dask array, and lists for files.

    >>> blocks = da.from_array(traces, chunks=(500, -1))
    >>> accumulate(client, "detect", blocks, labels=groups, order=2).result().leak
    True
    """
    _reject_options(
        options,
        (*_OUTPUT_OPTIONS, "junit", "redact_key"),
        "accumulate reads and writes no file; use run",
    )
    analysis = Analysis.from_bytes(_compute_state(client, command, traces, options))
    analysis._key = _split_options(options)[1].get("key")
    return analysis


def _check_outputs(traces: Any, states: list[Any], options: dict[str, Any], missing: Path) -> None:
    """Apply the write policy before the work: `merge` does so before it opens `missing`."""
    output = options.get("output")
    for file in [] if isinstance(traces, da.Array) or not output else _list_files(traces):
        if os.path.realpath(str(file)) == os.path.realpath(str(output)):
            raise ValueError(f"{output} is an input of this run and cannot also be its output")
    try:
        _commands.run("merge", *states, missing, **options)
    except OSError as error:
        if str(missing) not in str(error):
            raise


def _run_by_rows(client: Client, command: str, traces: Any, options: dict[str, Any]) -> AnyResult:
    """Add the workers' state to the resumed one with `merge`, which locks and writes the files."""
    if state := options.get("state"):
        _reject_options(options, ("save", "resume"), "state replaces it")
        options = options | {"save": state, "resume": state if os.path.exists(state) else None}
    earlier_states = [options["resume"]] if options.get("resume") else []
    merge_options = {
        name: value
        for name, value in options.items()
        if name.replace("_", "-") in get_options("merge")
    }
    task_options = {
        name: value
        for name, value in options.items()
        if name not in _OUTPUT_OPTIONS and name != "junit"
    }
    with tempfile.TemporaryDirectory() as directory:
        added_state = Path(directory, "workers.state")
        _check_outputs(traces, earlier_states, merge_options, added_state)
        added_state.write_bytes(_compute_state(client, command, traces, task_options))
        return _commands.run("merge", *earlier_states, added_state, **merge_options)


def _join_results(parts: list[AnyResult], options: dict[str, Any]) -> AnyResult:
    if len({part.traces_used for part in parts}) > 1:
        raise ValueError("invalid values exclude different traces from each range of samples")
    document = parts[0].to_dict()
    for name in "constant_samples", "non_finite_samples":
        document[name] = [sample for part in parts for sample in getattr(part, name)]
    # The library writes the warning about untested samples again, for all of them.
    document["warnings"] = [
        text for part in parts for text in part.warnings if " samples left out" not in text
    ]
    arrays = [np.hstack([part.arrays[name] for part in parts]) for name in ("statistic", "log10_p")]
    job = Job(
        "detect",
        [],
        {name: value for name, value in options.items() if name not in _PER_TRACE_OPTIONS},
    )
    arguments = job.handle, json.dumps(document).encode(), *map(get_matrix_fields, arrays)
    return create_result(AnyResult, create_handle(lib.lg_detect_join, "lg_result", *arguments))


def _detect_in_columns(columns: Any, window: tuple[int, int], options: dict[str, Any]) -> AnyResult:
    """Test a slice at its own sample indices, which seed the permutations."""
    with tempfile.TemporaryFile() as file:  # sparse, so the earlier columns take no space
        padded = np.memmap(file, columns.dtype, "w+", shape=(len(columns), window[1]), order="F")
        padded[:, window[0] :] = columns
        return _run_quietly("detect", padded, **options, window=window)


def _detect_by_columns(client: Client, traces: Any, options: dict[str, Any]) -> AnyResult:
    reason = "each task has only some of the samples"
    _reject_options(options, _UNSUPPORTED + _UNSUPPORTED_BY_COLUMNS, reason)
    if is_array := isinstance(traces, da.Array):
        _reject_options(options, ("align", *_READING_OPTIONS), reason)
        sample_count = traces.shape[1]
    else:
        names = *_READING_OPTIONS, *_PER_TRACE_OPTIONS
        reading_options = {name: options[name] for name in names if name in options}
        sample_count = _run_quietly("info", _list_files(traces), first=1, **reading_options).samples
    window = options.get("window") or (0, sample_count)
    if not isinstance(window, tuple | list) or not 0 <= window[0] < window[1] <= sample_count:
        raise ValueError(f"window: expected (first, end) within the {sample_count} samples")
    width = -(-(window[1] - window[0]) // (2 * len(client.nthreads()) or 2))
    windows = [
        (first, min(first + width, window[1])) for first in range(window[0], window[1], width)
    ]
    task_options = options | {"correction": "none"}
    task_options.pop("window", None)
    tasks = [
        delayed(_detect_in_columns)(traces[:, slice(*window)], window, task_options)
        if is_array
        else delayed(_run_quietly)("detect", traces, **task_options, window=window)
        for window in windows
    ]
    return _join_results(client.gather(client.compute(tasks)), options)


def run(client: Client, command: str, traces: Any, **options: Any) -> AnyResult:
    """Return the result of `accumulate`, or split by columns for CMI, DMI and chi-square.

    Permutations dominate the cost of those tests, and each worker runs them for its columns.

    >>> run(client, "detect", capture, test="cmi", byte=0).leaking_samples
    [2]
    """
    if command == "detect" and options.get("test") in _COLUMN_SPLIT_TESTS:
        return _detect_by_columns(client, traces, options)
    return _run_by_rows(client, command, traces, options)
