"""Runs one of the extension module's kernels on arrays or on DTensors."""

from __future__ import annotations

from typing import Any

from heddle import _arrays
from heddle._errors import UsageError
from heddle._mesh import DTensor


def run(name: str, arrays: tuple[Any, ...], *settings: object) -> Any:
    kernel = getattr(_arrays.native(), name)
    if not any(isinstance(array, DTensor) for array in arrays):
        result = kernel(*map(_arrays.borrow, arrays), *settings)
        return _arrays.lend(result, _arrays.library_of(arrays[0]))
    if not all(isinstance(array, DTensor) for array in arrays):
        raise UsageError(f"{name} takes DTensors or arrays, but not both at once")
    return arrays[0]._like(kernel(*(array._inner for array in arrays), *settings))
