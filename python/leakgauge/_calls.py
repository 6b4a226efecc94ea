"""Library calls: status codes become exceptions, and SIGINT cancels the call."""

import os
from collections.abc import Callable
from types import TracebackType
from typing import Any

from ._native import ffi, lib

Progress = Callable[[str, float, float], object] | bool | None
"""`progress(stage, done, total)`, called ten times a second; or True for a tqdm bar."""

_EXCEPTIONS: dict[int, type[BaseException]] = {
    lib.LG_BAD_INPUT: ValueError,
    lib.LG_BAD_USAGE: ValueError,
    lib.LG_NO_MEMORY: MemoryError,
    lib.LG_FILE_ERROR: OSError,
    lib.LG_INTERRUPTED: KeyboardInterrupt,
}


_HANDLE_TYPES = {
    type_name: (ffi.typeof(f"{type_name} **"), getattr(lib, f"{type_name}_destroy"))
    for type_name in (
        "lg_analysis",
        "lg_capture",
        "lg_context",
        "lg_factor_graph",
        "lg_job",
        "lg_lda",
        "lg_lda_model",
        "lg_result",
    )
}
_ERROR_POINTER_TYPE = ffi.typeof("lg_error *")


def call_checked(function: Callable[..., int], *arguments: Any) -> None:
    """Call a function whose last parameter is an lg_error, and raise if its status is nonzero."""
    error = ffi.new(_ERROR_POINTER_TYPE)
    if status := function(*arguments, error):
        raise _EXCEPTIONS[status](os.fsdecode(ffi.string(error.message)))


def create_handle(function: Callable[..., int], type_name: str, *arguments: Any) -> Any:
    """Call a function that outputs a new handle; garbage collection destroys the handle."""
    pointer_type, destroy = _HANDLE_TYPES[type_name]
    handle_pointer = ffi.new(pointer_type)
    call_checked(function, *arguments, handle_pointer)
    return ffi.gc(handle_pointer[0], destroy)


class _ProgressBar:
    def __init__(self) -> None:
        from tqdm.auto import tqdm

        self.bar = tqdm(leave=False, unit="", unit_scale=True)

    def __call__(self, stage: str, done: float, total: float) -> None:
        if stage != self.bar.desc or done < self.bar.n:
            self.bar.desc = stage
            self.bar.reset()
        self.bar.total = total or None
        self.bar.update(done - self.bar.n)


class Context:
    """A pooled lg_context for one call: `with Context.acquire_context(progress) as context:`."""

    _pool: list["Context"] = []  # noqa: RUF012

    def __init__(self, progress: Progress = None, *, is_pooled: bool = True) -> None:
        self.is_pooled = is_pooled
        self.handle = create_handle(lib.lg_context_create, "lg_context")
        self.user_data = ffi.new_handle(self)
        self.set_progress(progress)
        self.callback_error: BaseException | None = None

    def set_progress(self, progress: Progress) -> None:
        self.progress = _ProgressBar() if progress is True else progress or None

    @classmethod
    def acquire_context(cls, progress: Progress) -> "Context":
        try:
            context = cls._pool.pop()
        except IndexError:
            context = cls()
        context.set_progress(progress)
        return context

    @classmethod
    def acquire_default_context(cls) -> "Context":
        """For calls without options, which must not inherit the previous call's thread count."""
        context = cls.acquire_context(None)
        lib.lg_context_set_thread_count(context.handle, 0)
        return context

    def __enter__(self) -> Any:
        lib.lg_context_on_progress(self.handle, lib.report_progress, self.user_data)
        return self.handle

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(self.progress, _ProgressBar):
            self.progress.bar.close()
        callback_error, self.callback_error, self.progress = self.callback_error, None, None
        if self.is_pooled:
            self._pool.append(self)
        if callback_error and type(callback_error) is not type(error):
            raise callback_error from None


def _store_exception(
    error_type: object, error: BaseException, traceback: TracebackType | None
) -> None:
    """Store the callback's exception. cffi then returns false, which cancels the library call."""
    if traceback:
        ffi.from_handle(traceback.tb_frame.f_locals["user_data"]).callback_error = error


# Python runs pending signal handlers on entry to this callback, so SIGINT raises here.
@ffi.def_extern(onerror=_store_exception)  # type: ignore[untyped-decorator]
def report_progress(user_data: Any, stage: Any, unit: Any, done: float, total: float) -> bool:
    if progress := ffi.from_handle(user_data).progress:
        progress(ffi.string(stage).decode(), done, total)
    return True
