"""The Python values that each kind of option accepts. Text is parsed as on the command line."""

import os
from collections.abc import Iterable
from typing import Any, SupportsFloat

from numpy.typing import ArrayLike

Path = str | os.PathLike[str]
Number = SupportsFloat | str
Hex = str | bytes | bytearray | Iterable[int]
Value = Number | Iterable[Any]
Range = str | slice | Iterable[Any]
Source = Path | ArrayLike | Iterable[Any]
