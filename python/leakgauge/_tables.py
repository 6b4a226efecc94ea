"""A result's curves and tables as columns, for pandas."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE_ARRAYS = ("statistic", "log10_p", "snr", "nicv", "mean", "deviation")
_MAIN_TABLES = {"attack": "bytes", "ge": "curve", "plan": "curve", "evaluate": "detect.samples"}


def _list_sample_columns(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return one row per sample and row of the result's arrays."""
    if document.get("test") == "t2d":
        return {}
    arrays: dict[str, NDArray[Any]] = {
        name: np.atleast_2d(document[name])
        for name in _SAMPLE_ARRAYS
        if isinstance(document.get(name), np.ndarray)
    }
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 2:
        return {}
    row, column = np.indices(shape).reshape(2, -1)
    sample = document.get("first_sample", 0) + document.get("sample_step", 1) * column
    return {"row": row, "sample": sample} | {name: a.ravel() for name, a in arrays.items()}


def list_tables(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return what pandas.DataFrame accepts, by name, for a document that includes its arrays."""
    tables: dict[str, Any] = {
        "samples": _list_sample_columns(document),
        "curve": {
            name.removeprefix("curve_"): values
            for name, values in document.items()
            if name.startswith("curve_") and isinstance(values, np.ndarray)
        },
    }
    for name, value in document.items():
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            tables[name] = value
        elif isinstance(value, dict) and "command" in value:
            tables |= {f"{name}.{inner}": table for inner, table in list_tables(value).items()}
    for table in document.get("summary", {}).get("tables", []):
        tables[table["title"]] = [
            dict(zip(table["columns"], row, strict=False)) for row in table["rows"]
        ]
    return {name: table for name, table in tables.items() if table}


def select_table(document: Mapping[str, Any], name: str | None) -> Any:
    tables = list_tables(document)
    if name is None:
        main_name = _MAIN_TABLES.get(document["command"], "samples")
        name = main_name if main_name in tables else next(iter(tables), main_name)
    if name not in tables:
        raise ValueError(f"there is no table {name!r}; this result has {list(tables)}")
    return tables[name]
