"""Incremental analyses, which accumulate traces in batches."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, TypeVar

from ._arrays import create_batch
from ._calls import Context, Progress, call_checked, create_handle
from ._job import Job
from ._native import ffi, lib
from ._result import AnyResult, ResultType, create_result
from ._results import AttackResult, DetectResult, SnrResult
from ._signatures import bind_command

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _options

Self = TypeVar("Self", bound="Analysis")


class Analysis:
    """A detect, snr or attack job, with the program's options as keywords.

    It pickles as the file that `--save` writes; `key` is included only with `show_key=True`.

    >>> test = Analysis("detect", test="anova", byte=0)
    >>> test.add(traces, plaintext=plaintext).result().leaking_samples
    [2]
    """

    def __init__(self, command: str, *, progress: Progress = None, **options: Any) -> None:
        self._key = options.pop("key", None)
        self._pickles_key = bool(options.get("show_key"))
        # A state holds the table of intermediates only once it has traces.
        has_table = options.get("intermediates") is not None
        self._initial_arguments = (command, options) if has_table else None
        self._job = Job(command, [], options)  # owns the option arrays that the analysis borrows
        self._handle = create_handle(lib.lg_analysis_create, "lg_analysis", self._job.handle)
        self._progress = progress
        self._lock = threading.Lock()

    def add(self: Self, traces: Any, **metadata: Any) -> Self:
        """Add traces with their `labels`, `plaintext`, `ciphertext` and `key`, where required.

        A rejected batch leaves the state unchanged.
        """
        key = metadata.get("key")
        key = self._key if key is None else key
        metadata["key"] = bytes.fromhex(key) if isinstance(key, str) else key
        batch, _borrowed = create_batch(traces, metadata)
        with self._lock, Context.acquire_context(self._progress) as context:
            call_checked(lib.lg_analysis_update, self._handle, context, batch)
            self._initial_arguments = None
        return self

    def merge(self: Self, other: Analysis) -> Self:
        """Add the traces of an analysis with the same options."""
        if other is self:
            raise ValueError("an analysis cannot be merged into itself")
        first, second = sorted((self._lock, other._lock), key=id)
        with first, second, Context.acquire_context(self._progress) as context:
            call_checked(lib.lg_analysis_merge, self._handle, context, other._handle)
            if not other._initial_arguments:
                self._initial_arguments = None
        return self

    def _compute_result(self, result_type: type[ResultType]) -> ResultType:
        with self._lock, Context.acquire_context(self._progress) as context:
            handle = create_handle(lib.lg_analysis_result, "lg_result", self._handle, context)
        return create_result(result_type, handle)

    def result(self) -> Any:
        """Compute the result of the accumulated traces. More traces can be added afterwards."""
        return self._compute_result(AnyResult)

    def to_bytes(self) -> bytes:
        """Serialize the state, as `--save` writes it and `--resume` and `merge` read it."""
        data, size = ffi.new("void **"), ffi.new("size_t *")
        with self._lock, Context.acquire_context(self._progress) as context:
            call_checked(lib.lg_analysis_save, self._handle, context, data, size)
        return bytes(ffi.buffer(ffi.gc(data[0], lib.lg_release), size[0]))

    @classmethod
    def from_bytes(cls: type[Self], state: bytes) -> Self:
        """Deserialize a state written by `to_bytes` or `--save`."""
        analysis = cls.__new__(cls)
        analysis.__setstate__((state, None))
        return analysis

    def __deepcopy__(self: Self, memo: object = None) -> Self:
        analysis = type(self).__new__(type(self))
        analysis.__setstate__(self.__getstate__())
        analysis._key, analysis._pickles_key = self._key, self._pickles_key
        return analysis

    __copy__ = __deepcopy__

    def __getstate__(self) -> tuple[Any, Any]:
        return self._initial_arguments or self.to_bytes(), self._key if self._pickles_key else None

    def __setstate__(self, pickled_state: tuple[Any, Any]) -> None:
        state, key = pickled_state
        if isinstance(state, tuple):
            Analysis.__init__(self, state[0], key=key, **state[1])
            return
        self._key, self._pickles_key, self._initial_arguments = key, key is not None, None
        self._handle = create_handle(
            lib.lg_analysis_load, "lg_analysis", ffi.from_buffer(state), len(state)
        )
        self._progress = None
        self._lock = threading.Lock()


class Detector(Analysis):
    """Any leakage test: `test` is t, t2d, cmi, dmi, chi2 or anova.

    >>> Detector("dmi").update(traces, groups).result().leak
    True
    """

    @bind_command("detect")
    def __init__(
        self, test: str = "t", **options: Unpack[_options.DetectorAnalysisOptions]
    ) -> None:
        super().__init__("detect", test=test, **options)

    def result(self) -> DetectResult:
        """Compute the result of the accumulated traces. More traces can be added afterwards."""
        return self._compute_result(DetectResult)

    def update(self: Self, traces: Any, labels: Any = None, **metadata: Any) -> Self:
        """Add traces and their labels, or the plaintext, ciphertext and key for `target`."""
        return self.add(traces, labels=labels, **metadata)


class TTest(Detector):
    """Welch's t-test of orders 1 to `order`, group 0 minus group 1.

    >>> TTest(order=2).update(traces, groups).result().statistic.shape
    (2, 100)
    """

    @bind_command("detect", "test")
    def __init__(self, order: int = 1, **options: Unpack[_options.TTestAnalysisOptions]) -> None:
        super().__init__("t", order=order, **options)

    def update(self: Self, traces: Any, groups: Any = None, **metadata: Any) -> Self:  # type: ignore[override]
        """Add traces and their groups, 0 or 1."""
        metadata.setdefault("labels", groups)
        return self.add(traces, **metadata)


class Snr(Analysis):
    """Signal-to-noise ratio and NICV, for each column of the labels.

    >>> Snr(classes=256).update(traces, plaintext).result().snr.shape
    (16, 100)
    """

    @bind_command("snr")
    def __init__(
        self, classes: int | None = None, **options: Unpack[_options.SnrAnalysisOptions]
    ) -> None:
        super().__init__("snr", classes=classes, **options)

    def result(self) -> SnrResult:
        """Compute the result of the accumulated traces. More traces can be added afterwards."""
        return self._compute_result(SnrResult)

    update = Detector.update


class Attack(Analysis):
    """Any single-pass attack: `method` is as for the attack command.

    >>> Attack("lra").update(traces, plaintext).result().key == key.hex()
    True
    """

    @bind_command("attack")
    def __init__(
        self, method: str = "cpa", **options: Unpack[_options.AttackAnalysisOptions]
    ) -> None:
        super().__init__("attack", method=method, **options)

    def result(self) -> AttackResult:
        """Compute the result of the accumulated traces. More traces can be added afterwards."""
        return self._compute_result(AttackResult)

    def update(
        self: Self, traces: Any, plaintext: Any = None, ciphertext: Any = None, **metadata: Any
    ) -> Self:
        """Add traces. With both `plaintext` and `ciphertext`, the recovered key is verified."""
        return self.add(traces, plaintext=plaintext, ciphertext=ciphertext, **metadata)


class Cpa(Attack):
    """Correlation power analysis.

    >>> Cpa(target="sbox-out", model="hw").update(traces, plaintext).result().key == key.hex()
    True
    """

    @bind_command("attack", "method")
    def __init__(
        self,
        target: str | None = None,
        model: str | None = None,
        **options: Unpack[_options.CpaAnalysisOptions],
    ) -> None:
        Analysis.__init__(self, "attack", method="cpa", target=target, model=model, **options)
