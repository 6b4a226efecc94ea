"""Signatures and parameter documentation, read from the library's option tables."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from ._job import Option, get_options

Function = TypeVar("Function", bound=Callable[..., Any])

COMMAND_BY_FUNCTION: dict[Callable[..., Any], tuple[str, tuple[str, ...]]] = {}
"""The command of each decorated function, and the options that the function sets itself."""

_TYPE_BY_PLACEHOLDER = {
    "": "bool",
    "N": "Number",
    "A": "Number",
    "T": "Number",
    "X": "Number",
    "D": "Number",
    "BITS": "Number",
    "KEYS": "Number",
    "SIZE": "Number",
    "FILE": "Path",
    "DIR": "Path",
    "HEX": "Hex",
    "A:B": "Range",
    "A:B,...": "Range",
    "NAME": "str",
}


def format_option_type(option: Option) -> str:
    """Return the annotation of `option`, in the aliases of `_aliases`."""
    if "SRC" in option.placeholder:
        return "Source"
    if option.placeholder in _TYPE_BY_PLACEHOLDER:
        return _TYPE_BY_PLACEHOLDER[option.placeholder]
    choices = option.placeholder.split("|")
    if len(choices) == 1 or option.placeholder != option.placeholder.lower():
        return "Value"
    numbers = [int(choice) for choice in choices if choice.isdigit()]
    return f"Literal{[*choices, *numbers]}"


def list_keyword_options(function: Callable[..., Any]) -> dict[str, Option]:
    """Return the options that `function` takes through `**options`, by keyword."""
    command, fixed_names = COMMAND_BY_FUNCTION[function]
    code = function.__code__
    named = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *fixed_names}
    options = {name.replace("-", "_"): option for name, option in get_options(command).items()}
    return {name: option for name, option in options.items() if name not in named}


def bind_command(command: str, *fixed_names: str) -> Callable[[Function], Function]:
    """Show the options of `command` in the function's signature and docstring."""

    def decorate(function: Function) -> Function:
        COMMAND_BY_FUNCTION[function] = command, fixed_names
        signature = inspect.signature(function)
        parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        lines = [inspect.cleandoc(function.__doc__ or ""), "", "Keyword Args:"]
        annotations = {}
        for name, option in list_keyword_options(function).items():
            annotations[name] = f"{format_option_type(option)} | None"
            default = f" (default: {option.default})" if option.default else ""
            lines.append(f"    {name}: {option.description}{default}")
        annotations["progress"] = "Progress"
        lines.append("    progress: a function of (stage, done, total), or True for a tqdm bar")
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=text)
            for name, text in annotations.items()
        ]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate
