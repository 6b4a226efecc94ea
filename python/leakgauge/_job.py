"""Conversion of Python values to the options and inputs of an lg_job."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from ._arrays import convert_to_array, get_matrix_fields, reshape_to_2d
from ._calls import call_checked, create_handle
from ._native import ffi, lib


class Option(NamedTuple):
    placeholder: str  # as in the usage text; empty for a flag
    default: str
    description: str
    is_list: bool


@cache
def get_options(command: str) -> dict[str, Option]:
    job = create_handle(lib.lg_job_create, "lg_job", command.encode())
    row = ffi.new("lg_option_help *")
    options: dict[str, Option] = {}
    while lib.lg_option_at(job, len(options), row):
        name, placeholder, default, description = (
            ffi.string(text).decode() if text else ""
            for text in (row.name, row.value, row.fallback, row.help)
        )
        options[name] = Option(placeholder, default, description, row.is_list)
    return options


def _format_option_value(value: Any, value_type: str) -> str:
    if type(value) in (str, int, float):
        return str(value)
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if value_type == "A:B,...":
        is_list = isinstance(value, list | tuple) and all(
            isinstance(item, Iterable | slice) for item in value
        )
        ranges = value if is_list else [value]
        return ",".join(_format_option_value(item, "A:B") for item in ranges)
    if value_type == "A:B" and isinstance(value, slice | range):
        if value.step not in (None, 1):
            raise ValueError(f"sample range has step {value.step}, expected 1")
        return f"{value.start or 0}:{'' if value.stop is None else value.stop}"
    if not isinstance(value, Iterable):
        return str(value)
    if value_type == "HEX":
        return bytes(int(byte) for byte in value).hex()
    if value_type == "A:B":
        return ":".join(map(str, value))
    if getattr(value, "ndim", 0) == 2:
        return ",".join(":".join(map(str, row)) for row in cast("Any", value).tolist())
    return ",".join(_format_option_value(item, "A:B") for item in value)


def get_source_path(value: Any) -> str | None:
    """Return the source string of a path or of a read-only h5py dataset; otherwise None."""
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    file = getattr(value, "file", None)
    if getattr(file, "mode", None) == "r" and getattr(file, "driver", None) == "sec2":
        # The file's name may be relative to an earlier working directory, or another file's by now.
        descriptor = value.file.id.get_vfd_handle()
        for path in value.file.filename, os.path.realpath(f"/proc/self/fd/{descriptor}"):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                    return f"{os.path.abspath(path)}:{value.name}"
    return None


def _is_list_of_sources(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) > 0
        and all(get_source_path(item) or getattr(item, "ndim", 0) >= 2 for item in value)
    )


class Job:
    def __init__(self, command: str, inputs: Iterable[Any], options: Mapping[str, Any]) -> None:
        self.handle = create_handle(lib.lg_job_create, "lg_job", command.encode())
        self._borrowed: list[Any] = []
        option_types = get_options(command)
        for value in inputs:
            self._add_sources(None, value, is_list=True)
        for name, value in options.items():
            option = name.replace("_", "-")
            if option not in option_types:
                raise TypeError(f"{command} has no option {name}")
            value_type, _, _, is_list = option_types[option]
            if value is None or (value is False and not value_type):
                continue
            if value_type == "KEY=VALUE":
                pairs = (
                    [f"{key}={text}" for key, text in value.items()]
                    if isinstance(value, Mapping)
                    else value
                )
                for pair in [pairs] if isinstance(pairs, str) else pairs:
                    self._set_option(option, pair)
            elif "SRC" in value_type and not ("HEX" in value_type and isinstance(value, bytes)):
                self._add_sources(option, value, is_list=is_list)
            else:
                self._set_option(option, _format_option_value(value, value_type))

    def _set_option(self, option: str, text: str) -> None:
        call_checked(lib.lg_job_set, self.handle, option.encode(), os.fsencode(text))

    def _add_sources(self, option: str | None, value: Any, *, is_list: bool) -> None:
        for source in value if is_list and _is_list_of_sources(value) else [value]:
            path = get_source_path(source)
            if path is None:
                self._add_array(option, source)
            elif option:
                self._set_option(option, path)
            else:
                call_checked(lib.lg_job_add_input, self.handle, os.fsencode(path))

    def _add_array(self, option: str | None, values: Any) -> None:
        array = convert_to_array(values, option or "the input")
        rows = reshape_to_2d(array, single_row=option in ("key", "subkeys"))
        self._borrowed.append(rows)
        name = option.encode() if option else ffi.NULL
        groups = np.shape(array)[1] if array.ndim == 3 else 0
        call_checked(lib.lg_job_add_array, self.handle, name, get_matrix_fields(rows), groups)
