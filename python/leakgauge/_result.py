"""Results, with the JSON's members and the arrays as attributes."""

import base64
import html
import itertools
import json
import math
import re
import sys
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._calls import call_checked
from ._native import ffi, lib
from ._plotting import draw_chart
from ._tables import select_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

Arrays = dict[str, NDArray[np.float64]]


class LeakgaugeWarning(UserWarning):
    """The category of each entry of a result's `warnings`."""


def _consume_string(pointer: Any) -> str:
    if not pointer:
        raise MemoryError
    return str(ffi.string(ffi.gc(pointer, lib.lg_release)).decode())


def _create_array_view(array: Any, owner: Any) -> NDArray[np.float64]:
    """Return a NumPy view of an lg_array that holds a reference to `owner`."""
    shape = ffi.unpack(array.shape, array.dimensions)
    values = ffi.gc(array.values, lambda _, owner=owner: None)
    return np.ndarray(shape, np.float64, ffi.buffer(values, 8 * math.prod(shape)))


def _remove_secret_ranks(document: dict[str, Any]) -> bool:
    """Remove the ranks of subkeys that were only supplied: with the scores, they give those."""
    has_secret = False
    for entry in document.get("bytes") or [] if "subkeys" in document else []:
        if isinstance(entry, dict) and "true_subkey" not in entry and "rank" in entry:
            has_secret = True
            del entry["rank"]
    if has_secret:
        summary = document["summary"]
        summary["tables"] = [table for table in summary["tables"] if table["title"] != "Subkeys"]
    stages = [document[name] for name in ("attack", "inner") if document.get(name)]
    return any([has_secret, *map(_remove_secret_ranks, stages)])


class Record(dict[str, Any]):
    """A JSON object of a result: a dict whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"no attribute {name}; available: {', '.join(self)}")


class Result:
    """The result of a job. Its attributes are the command's JSON keys and arrays.

    >>> import leakgauge as lg
    >>> result = lg.detect([[1], [2], [3], [4], [3], [4], [5], [6]], labels=[0] * 4 + [1] * 4)
    >>> result.leak, result.statistic.round(3)
    (False, array([[-2.191]]))
    """

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    @cached_property
    def _json(self) -> str:
        return _consume_string(lib.lg_result_json(self._handle))

    @cached_property
    def _text(self) -> str:
        return _consume_string(lib.lg_result_text(self._handle)).rstrip()

    @cached_property
    def arrays(self) -> Arrays:
        """The arrays by name, as `-o` would write them."""
        native_arrays = (lib.lg_result_array_at(self._handle, index) for index in itertools.count())
        return {
            ffi.string(array.name).decode(): _create_array_view(array, self._handle)
            for array in itertools.takewhile(bool, native_arrays)
        }

    @cached_property
    def _parsed_json(self) -> Record:
        document: Record = json.loads(self._json, object_hook=Record)
        for name, array in self.arrays.items():
            stage, _, array_name = name.partition("_")
            if isinstance(document.get(stage), Record) and "command" in document[stage]:
                document[stage][array_name] = array
        return document

    def _get_member(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if "arrays" not in self.__dict__ and (
            array := lib.lg_result_array(self._handle, name.encode())
        ):
            return _create_array_view(array, self._handle)
        return self.arrays[name] if name in self.arrays else getattr(self._parsed_json, name)

    if not TYPE_CHECKING:  # a type checker knows only the attributes that a subclass declares
        __getattr__ = _get_member

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parsed_json, *self.arrays]

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` output as plain Python values."""
        document: dict[str, Any] = json.loads(self._json)
        return document

    def to_dataframe(self, name: str | None = None) -> "DataFrame":
        """Return a table as a pandas DataFrame; by default the main one.

        `name` is "samples" (the arrays by row and sample), a list of the JSON such as "curve" or
        "bytes", "STAGE.NAME" in a result of `evaluate`, or the title of a printed table.
        """
        import pandas as pd

        return pd.DataFrame(select_table(self.arrays | self._get_tabular_members(), name))

    def _get_tabular_members(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self._parsed_json.items()
            if name not in self.arrays or isinstance(value, list)
        }

    def _call_figure_function(self, function: Any, name: str | None) -> str | None:
        if not hasattr(self, "_handle"):
            raise ValueError("a pickled result has no figures; call figure() before pickling")
        text = ffi.new("char **")
        call_checked(function, self._handle, ffi.NULL if name is None else name.encode(), text)
        return _consume_string(text[0]) if text[0] else None

    def figure(self, name: str | None = None) -> str | None:
        """Return figure `name` as SVG text; by default the main figure, or None if it has none."""
        return self._call_figure_function(lib.lg_result_figure, name)

    def plot(self, ax: "Axes | None" = None, name: str | None = None) -> "Axes":
        """Draw figure `name`, by default the main one, on `ax` or on new matplotlib axes."""
        chart = self._call_figure_function(lib.lg_result_get_figure_data, name)
        if chart is None:
            raise ValueError("this result has no figure")
        return draw_chart(json.loads(chart), ax)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str | None:
        """Return HTML for notebooks, or None to make them fall back to __repr__."""
        svg = self.figure() if hasattr(self, "_handle") else None
        if svg is None:
            return None
        # Use <img>: the glyph ids of two inline SVGs on one page would collide.
        source = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
        return (
            f'<pre>{html.escape(self._text)}</pre><img src="{source}" '
            'alt="main figure" style="width:800px;max-width:100%">'
        )

    def __getstate__(self) -> dict[str, Any]:
        document, text = self.to_dict(), self._text
        if _remove_secret_ranks(document):
            text = re.sub(r"(?m)^Subkeys\n(  .*\n?)*", "", text).rstrip()
        return {"_json": json.dumps(document), "_text": text, "arrays": self.arrays}


class AnyResult(Result):
    """The result of a command that is not known statically."""

    def __getattr__(self, name: str) -> Any:
        return self._get_member(name)


ResultType = TypeVar("ResultType", bound=Result)


def create_result(result_type: type[ResultType], handle: Any) -> ResultType:
    """Wrap `handle`, and issue its warnings from the first caller outside this package."""
    index = 0
    while text := lib.lg_result_get_warning(handle, index):
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame, level = frame.f_back, level + 1
        warnings.warn(ffi.string(text).decode(), LeakgaugeWarning, stacklevel=level)
        index += 1
    return result_type(handle)
