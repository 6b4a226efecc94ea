"""Belief propagation on factor graphs."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import convert_to_array, get_matrix_fields, reshape_to_2d
from ._calls import Context, Progress, call_checked, create_handle
from ._native import ffi, lib


def _encode_text(text: str, name: str) -> bytes:
    if "\0" in text:
        raise ValueError(f"{name} contains a NUL character")
    return text.encode()


class FactorGraph:
    """A graph in the language of docs/belief-propagation.md; `tables` fills each bare TABLE."""

    def __init__(self, text: str, tables: Mapping[str, ArrayLike] | None = None) -> None:
        self._text = text
        self._tables = {
            name: convert_to_array(values, name).copy() for name, values in (tables or {}).items()
        }
        names = [ffi.new("char[]", _encode_text(name, "a table name")) for name in self._tables]
        rows = [reshape_to_2d(values) for values in self._tables.values()]
        entries = [(name, get_matrix_fields(row)) for name, row in zip(names, rows, strict=True)]
        self._handle = create_handle(
            lib.lg_factor_graph_create,
            "lg_factor_graph",
            _encode_text(text, "the graph"),
            ffi.new("lg_graph_table[]", entries),
            len(entries),
        )
        info = lib.lg_factor_graph_get_info(self._handle)
        self.value_count: int = info.value_count
        self._variables = {
            ffi.string(info.variables[i].name).decode(): (i, info.variables[i])
            for i in range(info.variable_count)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._text, self._tables)

    @property
    def variables(self) -> list[str]:
        """The names of the variables that are not public."""
        return [name for name, (_, variable) in self._variables.items() if not variable.is_public]

    def _find_variable(self, name: str, argument: str) -> tuple[int, bool]:
        """Return the variable's index and whether it is MULTI."""
        is_public = argument == "public"
        if name not in self._variables or self._variables[name][1].is_public != is_public:
            keyword = "PUB" if is_public else "VAR"
            raise ValueError(f"{argument}: the graph declares no {keyword} {name}")
        index, variable = self._variables[name]
        return index, variable.is_multi

    def compute_beliefs(
        self,
        evidence: Mapping[str, ArrayLike] | None = None,
        public: Mapping[str, ArrayLike] | None = None,
        iterations: int = 10,
        *,
        variables: Iterable[str] | None = None,
        threads: int = 0,
        memory: float = 4e9,
        progress: Progress = None,
    ) -> dict[str, NDArray[np.float64]]:
        """Return the normalised log-probabilities of `variables`, or of all that are not public.

        `evidence` holds log-probabilities: traces x NC for a MULTI variable, and NC for a SINGLE
        one. `public` holds one value per trace, or a single value. A tree is solved exactly, whatever
        `iterations` is. `memory` limits the stored messages, in bytes.
        """
        inputs = ffi.new("lg_matrix[]", len(self._variables))
        borrowed, trace_counts = [], []
        for argument, arrays in ("evidence", evidence), ("public", public):
            for name, values in (arrays or {}).items():
                index, is_multi = self._find_variable(name, argument)
                array = convert_to_array(values, name)
                borrowed.append(reshape_to_2d(array, single_row=argument == "evidence"))
                inputs[index] = get_matrix_fields(borrowed[-1])
                trace_counts += [len(borrowed[-1])] * is_multi
        trace_count = trace_counts[0] if trace_counts else 1
        beliefs, outputs = {}, ffi.new("double *[]", len(self._variables))
        for name in self.variables if variables is None else variables:
            index, is_multi = self._find_variable(name, "variables")
            beliefs[name] = np.empty([trace_count] * is_multi + [self.value_count])
            outputs[index] = ffi.cast("double *", beliefs[name].ctypes.data)
        iterations = max(0, operator.index(iterations))
        with Context.acquire_context(progress) as context:
            lib.lg_context_set_thread_count(context, threads)
            lib.lg_context_set_memory_limit(context, int(memory))
            call_checked(
                lib.lg_compute_beliefs,
                context,
                self._handle,
                inputs,
                trace_count,
                iterations,
                outputs,
            )
        return beliefs
