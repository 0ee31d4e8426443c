"""Loads libheddle_rank.so, and reads the layout that python/native/rank.cc declares."""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import struct
from typing import Any

from heddle._errors import Error

_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "libheddle_rank.so")
_CTYPES: dict[str, Any] = {
    "void": None,
    "int64": ctypes.c_int64,
    "double": ctypes.c_double,
    "text": ctypes.c_char_p,
    "pointer": ctypes.c_void_p,
}
_STRUCT_CODES = {"int64": "q", "double": "d", "pointer": "P"}


class LayoutError(Error):
    """The library and the Python files are not of the same build."""

    def __init__(self, difference: str) -> None:
        super().__init__(f"{_PATH} does not fit this package: {difference}. Install heddle again.")


class Layout:
    """The library's structs, constants and functions; python/native/layout.h gives the format."""

    def __init__(self, text: str) -> None:
        self.functions: dict[str, list[Any]] = {}  # The result's type, and then the arguments'.
        self.constants: dict[str, dict[str, int]] = collections.defaultdict(dict)
        self._sizes: dict[str, int] = {}
        self._fields: dict[str, list[tuple[str, str, int]]] = collections.defaultdict(list)
        for line in text.splitlines():
            match line.split():
                case ["struct", name, size]:
                    self._sizes[name] = int(size)
                case ["field", owner, name, kind, offset]:
                    self._fields[owner].append((name, _STRUCT_CODES[kind], int(offset)))
                case ["constant", owner, name, value]:
                    self.constants[owner][name] = int(value)
                case ["function", name, *kinds]:
                    self.functions[name] = [_CTYPES[kind] for kind in kinds]
                case _:
                    raise LayoutError(f"it declares '{line}'")

    def constant(self, owner: str, name: str) -> int:
        if name not in self.constants[owner]:
            raise LayoutError(f"it has no {owner} '{name}'")
        return self.constants[owner][name]

    def format_of(self, name: str, filled: str) -> str:
        """The struct's format for `struct.pack`. `filled` lists what Python packs, in order."""
        fields = self._fields[name]
        names = [field for field, _, _ in fields]
        if names != filled.split():
            raise LayoutError(f"its {name} has the fields {names}, not {filled.split()}")
        codes = ""
        for field, code, offset in fields:
            if struct.calcsize(codes) != offset:
                raise LayoutError(f"its {name}.{field} is not where the fields before it end")
            codes += code
        if struct.calcsize(codes) != self._sizes[name]:
            raise LayoutError(f"the fields that it lists for {name} do not fill that struct")
        return codes


@functools.cache
def _load() -> tuple[ctypes.CDLL, Layout]:
    loaded = ctypes.CDLL(_PATH)
    if not hasattr(loaded, "heddle_layout"):
        raise LayoutError("it does not describe its layout")
    loaded.heddle_layout.restype = ctypes.c_char_p
    described = Layout(loaded.heddle_layout().decode())
    for name, (result, *arguments) in described.functions.items():
        if name.startswith("heddle_"):  # The others are the types of callbacks.
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    return loaded, described


def library() -> ctypes.CDLL:
    return _load()[0]


def layout() -> Layout:
    return _load()[1]
