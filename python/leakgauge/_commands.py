"""The program's commands as functions. Options are keywords, with _ for -."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._aliases import Path, Source
from ._calls import Context, Progress, create_handle
from ._job import Job
from ._native import lib
from ._result import AnyResult, ResultType, create_result
from ._results import (
    AttackResult,
    DetectResult,
    DevicesResult,
    EvaluateResult,
    GeResult,
    InfoResult,
    PlanResult,
    RankResult,
    ReportResult,
    SimulateResult,
    SnrResult,
)
from ._signatures import bind_command

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _options


def _run_command(
    result_type: type[ResultType],
    command: str,
    *inputs: Any,
    progress: Progress = None,
    **options: Any,
) -> ResultType:
    job = Job(command, inputs, options)
    with Context.acquire_context(progress) as context:
        handle = create_handle(lib.lg_job_run, "lg_result", job.handle, context)
    return create_result(result_type, handle)


def run(command: str, *inputs: Any, progress: Progress = None, **options: Any) -> AnyResult:
    """Run any command, on arrays or file names.

    >>> run("plan", effect=0.5).traces
    128
    """
    return _run_command(AnyResult, command, *inputs, progress=progress, **options)


@bind_command("evaluate")
def evaluate(*traces: Source, **options: Unpack[_options.EvaluateOptions]) -> EvaluateResult:
    """Check a capture, test it for leaks, attack it and estimate guessing entropy.

    >>> result = evaluate(capture)
    >>> result.detect.leak, result.attack.key_verified
    (True, True)
    """
    return _run_command(EvaluateResult, "evaluate", *traces, **options)


@bind_command("info")
def info(*traces: Source, **options: Unpack[_options.InfoOptions]) -> InfoResult:
    """Report a capture's dimensions and metadata, and run the integrity checks.

    >>> info(capture).samples
    100
    """
    return _run_command(InfoResult, "info", *traces, **options)


@bind_command("detect")
def detect(*traces: Source, **options: Unpack[_options.DetectOptions]) -> DetectResult:
    """Test each sample for leakage.

    >>> detect(capture, test="anova", byte=0).leaking_samples
    [2]
    """
    return _run_command(DetectResult, "detect", *traces, **options)


@bind_command("detect", "test")
def cmi_test(
    traces: Source, labels: Source | None = None, **options: Unpack[_options.CmiTestOptions]
) -> DetectResult:
    """The continuous mutual information test, with a permutation null.

    >>> cmi_test(traces, groups).log10_p.shape
    (1, 100)
    """
    return _run_command(DetectResult, "detect", traces, test="cmi", labels=labels, **options)


@bind_command("snr")
def snr(*traces: Source, **options: Unpack[_options.SnrOptions]) -> SnrResult:
    """The signal-to-noise ratio of each sample.

    >>> int(snr(capture, byte=0).snr.argmax())
    2
    """
    return _run_command(SnrResult, "snr", *traces, **options)


@bind_command("attack")
def attack(*traces: Source, **options: Unpack[_options.AttackOptions]) -> AttackResult:
    """Score the key candidates and recover the key.

    >>> attack(capture, method="cpa").key == key.hex()
    True
    """
    return _run_command(AttackResult, "attack", *traces, **options)


@bind_command("rank")
def key_rank(
    scores: Source, subkeys: Source | None = None, **options: Unpack[_options.KeyRankOptions]
) -> RankResult:
    """The rank of the full key in a bytes x candidates table of log-likelihoods.

    >>> round(2 ** key_rank([[0.0, -1.0], [0.0, -3.0]], [1, 0]).log2_rank)
    2
    """
    return _run_command(RankResult, "rank", scores, subkeys=subkeys, **options)


@bind_command("ge")
def guessing_entropy(
    scores: Source | None = None,
    subkeys: Source | None = None,
    *,
    traces: Source | None = None,
    **options: Unpack[_options.GuessingEntropyOptions],
) -> GeResult:
    """Guessing entropy against the number of traces.

    From traces x bytes x candidates log-likelihoods, or from `predictions=` of a network, or from
    `traces=` through a template.

    >>> guessing_entropy(np.zeros((100, 1, 3)), [0], at=[10]).log2_ge.round(6)
    array([1.])
    """
    inputs = [] if traces is None else [traces]
    return _run_command(GeResult, "ge", *inputs, scores=scores, subkeys=subkeys, **options)


@bind_command("plan")
def plan(*pilot: Source, **options: Unpack[_options.PlanOptions]) -> PlanResult:
    """Compute the trace count, power, effect or alpha of a test from the other three.

    >>> plan(effect=0.04, power=0.95).traces
    32489
    """
    return _run_command(PlanResult, "plan", *pilot, **options)


@bind_command("simulate")
def simulate(output: Path, **options: Unpack[_options.SimulateOptions]) -> SimulateResult:
    """Write a simulated capture to an .npy, .h5 or .ets file.

    >>> simulate(directory / "masked.h5", shares=2, samples=32, byte=0).leaking_samples
    [15]
    """
    return _run_command(SimulateResult, "simulate", output=output, **options)


@bind_command("merge")
def merge(*states: Path, **options: Unpack[_options.MergeOptions]) -> AnyResult:
    """Merge saved states and compute their result.

    >>> _ = detect(traces, labels=groups, save=directory / "part1.state")
    >>> merge(directory / "part1.state").traces_used
    2000
    """
    return _run_command(AnyResult, "merge", *states, **options)


@bind_command("report")
def report(*directories: Path, **options: Unpack[_options.ReportOptions]) -> ReportResult:
    """Redraw results that `output=` saved, or overlay several.

    >>> _ = detect(traces, labels=groups, output=directory / "before")
    >>> _ = report(directory / "before", figures="png")
    """
    return _run_command(ReportResult, "report", *directories, **options)


def devices() -> DevicesResult:
    """List the CPU and the usable OpenCL devices.

    >>> devices().command
    'devices'
    """
    return _run_command(DevicesResult, "devices")
