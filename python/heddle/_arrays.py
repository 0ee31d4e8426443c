"""Exchange with other libraries' arrays, by DLPack."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from heddle._errors import Error, UsageError


def native() -> Any:
    """The extension module. The launcher and the commands work without it."""
    try:
        return sys.modules.get("heddle._native") or importlib.import_module("heddle._native")
    except ModuleNotFoundError as error:
        raise Error(f"heddle is not installed for {sys.executable}; use pip install") from error


def library_of(array: Any) -> str:
    """The name of the module whose `from_dlpack` makes such arrays."""
    if hasattr(array, "__dlpack__"):
        for kind in reversed(type(array).__mro__):
            name = kind.__module__.partition(".")[0]
            name = "jax.numpy" if name in ("jax", "jaxlib") else name
            if hasattr(sys.modules.get(name), "from_dlpack"):
                return name
    raise UsageError(f"expected an array with DLPack, such as NumPy's, not {type(array).__name__}")


@functools.cache
def _torch_stream_getter() -> Any:
    from heddle import _torch_internals  # Not at the top, because it imports PyTorch.

    _torch_internals.require(_torch_internals.Feature.GPU)
    return _torch_internals.current_raw_stream


def current_stream(library: str, gpu: int) -> int:
    if gpu >= 0 and library == "torch":
        return int(_torch_stream_getter()(gpu))
    if gpu >= 0 and library == "cupy":
        return int(sys.modules["cupy"].cuda.get_current_stream(gpu).ptr)
    return 0


def borrow(array: Any) -> Any:
    library = library_of(array)
    if library == "torch":
        if array.layout != sys.modules["torch"].strided or hasattr(array, "placements"):
            raise UsageError("heddle takes plain, dense tensors; use to_local() or to_dense()")
        # The method __dlpack__ would order streams, which costs more than a small kernel.
        source = sys.modules["torch"].to_dlpack(array.detach().resolve_neg())
        gpu = array.get_device()
    else:
        source = array
        kind, index = array.__dlpack_device__()
        gpu = index if kind == 2 else -1
    try:
        return native().borrow(source, current_stream(library, gpu))
    except TypeError as error:
        raise UsageError(f"this array of {array.dtype} cannot be shared by DLPack") from error


def lend(tensor: Any, library: str) -> Any:
    lent = tensor.lend(current_stream(library, tensor.gpu))
    return sys.modules[library].from_dlpack(lent.__dlpack__() if library == "torch" else lent)
