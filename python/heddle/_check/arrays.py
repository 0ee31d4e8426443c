"""Views of the arena, as PyTorch's tensors or as NumPy's arrays."""

from __future__ import annotations

import ctypes
import importlib
import math
import mmap
import types
from typing import Any

from heddle._backend import core
from heddle._check.errors import ShapeError, Unfit

TYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
TYPES |= {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "bool": "bool"}
TYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
TYPES |= {f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)}
# A sliced input has a multiple of this many elements on each side of a row, which keeps it aligned.
SLICE_MARGIN = 32
# What those hold in a tensor of integers: far from any input, and within a byte.
INTEGER_FILLER = 99


def torch_internals() -> Any:
    """That module imports PyTorch, which a kernel in NumPy must not wait for."""
    internals = importlib.import_module("heddle._torch_internals")
    try:
        internals.require(internals.Feature.CHECK_KERNEL)
    except internals.UnsupportedTorch as error:
        raise Unfit(str(error)) from error
    return internals


class Arrays:
    def __init__(self, library: Any, device: str = "cpu") -> None:
        self.library = library
        self.is_torch = library.__name__ == "torch"
        self.device = device
        self._memory: Any = None

    def open(self, device: str, size: int, token: bytes, descriptors: list[int]) -> None:
        self.close()
        self.device = device
        if device == "cpu":
            self._memory = mmap.mmap(descriptors[0], size)
            return
        if not self.is_torch:
            raise Unfit("a kernel that takes NumPy's arrays needs --device cpu")
        self._memory = core.library().heddle_open_gpu_memory(token, len(token))
        if self._memory < 0:
            raise Unfit(core.library().heddle_text().decode())

    def close(self) -> None:
        if isinstance(self._memory, int):
            core.library().heddle_close_gpu_memory(self._memory)
        self._memory = None

    def extent(self) -> tuple[int, int]:
        """The addresses at which the arena starts and ends, on the CPU."""
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        return start, start + len(self._memory)

    def dtype(self, name: str) -> Any:
        if name == "bool" and not self.is_torch:
            return self.library.bool_
        if not hasattr(self.library, TYPES[name]):
            raise Unfit(f"{'this PyTorch' if self.is_torch else 'NumPy'} has no {name}")
        return getattr(self.library, TYPES[name])

    def view(self, tensor: dict[str, Any]) -> Any:
        """Of a tensor of the protocol."""
        *outer, width = tensor["shape"]
        rows = self.dense(tensor["dtype"], tensor["offset"], [*outer, tensor["row_stride"]])
        return rows if tensor["row_stride"] == width else rows[..., :width]

    def assign(self, target: Any, values: Any, name: str) -> None:
        """From an array of either library, or a list."""
        if self.is_torch:
            values = self.library.as_tensor(values).detach()
        else:
            values = self.library.asarray(
                values.detach().cpu() if hasattr(values, "detach") else values
            )
        if [n for n in values.shape if n != 1] != [n for n in target.shape if n != 1]:
            raise ShapeError(f"{name} {list(values.shape)}, not {list(target.shape)}")
        target[...] = values.reshape(target.shape)

    def copy(self, array: Any) -> Any:
        return array.clone() if self.is_torch else array.copy()

    def is_float(self, array: Any) -> bool:
        return "float" in str(array.dtype)

    def overlap(self, one: Any, other: Any) -> bool:
        if not self.is_torch:
            return bool(self.library.may_share_memory(one, other))
        return isinstance(one, self.library.Tensor) and one.data_ptr() == other.data_ptr()

    def dense(self, dtype: str, offset: int, shape: list[int]) -> Any:
        kind, count = self.dtype(dtype), math.prod(shape)
        if self.device == "cpu":
            return self.library.frombuffer(
                self._memory, dtype=kind, count=count, offset=offset
            ).reshape(shape)
        interface = {
            "shape": (count * kind.itemsize,),
            "typestr": "|u1",
            "data": (self._memory + offset, False),
            "version": 2,
        }
        window = types.SimpleNamespace(__cuda_array_interface__=interface)
        return self.library.as_tensor(window, device="cuda").view(kind).reshape(shape)

    def full(self, shape: Any, value: float, dtype: Any) -> Any:
        place = {"device": self.device} if self.is_torch else {}
        return self.library.full(tuple(shape), value, dtype=dtype, **place)

    def restrided(self, array: Any, view: str, position: int) -> Any:
        """The same values, with other strides. Slices at different positions differ in them."""
        filler = math.nan if self.is_float(array) else INTEGER_FILLER
        if view == "transposed" and array.ndim > 1:
            # Of four dims, callers swap the middle ones: tokens and heads.
            a, b = (1, 2) if array.ndim == 4 else (-2, -1)
            moved = self.full(array.swapaxes(a, b).shape, filler, array.dtype).swapaxes(a, b)
        elif view == "sliced" and array.ndim > 0:
            margin = SLICE_MARGIN * (position + 1)
            wider = self.full(
                [*array.shape[:-1], array.shape[-1] + 2 * margin], filler, array.dtype
            )
            moved = wider[..., margin:-margin]
        else:
            return array
        moved[...] = array
        return moved

    def finish(self) -> None:
        if self.device != "cpu":
            self.library.cuda.synchronize()
