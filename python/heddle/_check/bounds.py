"""Keeps the accesses of Triton's interpreter within the tensors that a launch was given.

The interpreter follows any pointer, so a faulty kernel would otherwise damage its worker.
"""

from __future__ import annotations

import importlib
from typing import Any

from heddle._check.triton_interpreter import wrap


class StrayStore(Exception):
    """A kernel has tried to write outside its tensors."""


class Bounds:
    def __init__(self) -> None:
        self.has_stray_load = False
        self.stray_store: dict[str, Any] | None = None
        self._arena: tuple[int, int] | None = None
        self._interpreter: Any = importlib.import_module("triton.runtime.interpreter")
        self._extents: dict[tuple[int, int], Any] = {}  # With a tensor that lies in each.
        self._makes_pointers = False
        builder = self._interpreter.InterpreterBuilder
        for owner, name, wrapper in (
            (self._interpreter.GridExecutor, "__call__", self._launch),
            (builder, "create_int_to_ptr", self._make_pointer),
            (builder, "create_masked_load", self._load),
            (builder, "create_masked_store", self._store),
            (builder, "create_atomic_rmw", self._atomic),
        ):
            wrap(owner, name, wrapper)
        wrap(self._interpreter, "_implicit_cvt", self._argument)

    def start(self, arena: tuple[int, int] | None) -> None:
        """Given the arena, whose fences show stray accesses there, it only notes and leaves out
        the stores beyond. Without it, a stray store raises and a stray load gives NaN."""
        self.has_stray_load, self.stray_store, self._arena = False, None, arena

    def _launch(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        self._extents, self._makes_pointers = {}, False
        return original(*arguments, **keywords)

    def _argument(self, original: Any, value: Any) -> Any:
        tensor = getattr(value, "base", value)  # Of a descriptor, or of a reinterpreted tensor.
        if hasattr(tensor, "untyped_storage"):
            storage = tensor.untyped_storage()
            self._extents[storage.data_ptr(), storage.data_ptr() + storage.nbytes()] = tensor
        return original(value)

    def _make_pointer(self, original: Any, *arguments: Any) -> Any:
        """A table of addresses leads to tensors that the launch was not given."""
        self._makes_pointers = True
        return original(*arguments)

    def _strays(self, pointers: Any, mask: Any) -> Any:
        """Which of the accesses lie outside, or None if none does."""
        numpy = self._interpreter.np
        addresses, is_on = numpy.broadcast_arrays(pointers.data, mask.data.astype(bool))
        used = addresses[is_on]
        if self._makes_pointers or not used.size or not self._extents:
            return None
        low, high = int(used.min()), int(used.max())
        extents = [*self._extents, self._arena] if self._arena else self._extents
        if any(begin <= low and high < end for begin, end in extents):
            return None
        strays = is_on.copy()
        for begin, end in extents:
            strays &= (addresses < begin) | (addresses >= end)
        return strays if strays.any() else None

    def _load(self, original: Any, builder: Any, pointers: Any, mask: Any, *rest: Any) -> Any:
        strays = None if self._arena else self._strays(pointers, mask)
        if strays is None:
            return original(builder, pointers, mask, *rest)
        self.has_stray_load = True
        inside = self._interpreter.TensorHandle(mask.data.astype(bool) & ~strays, mask.dtype)
        loaded = original(builder, pointers, inside, *rest)
        if loaded.data.dtype.kind == "f":  # As from the fence around an input.
            loaded.data[strays] = float("nan")
        return loaded

    def _store(
        self, original: Any, builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any
    ) -> Any:
        if (strays := self._strays(pointers, mask)) is not None:
            if not self._arena:
                raise StrayStore
            self.stray_store = self.stray_store or self._describe(pointers, mask, strays)
            mask = self._interpreter.TensorHandle(mask.data.astype(bool) & ~strays, mask.dtype)
        return original(builder, pointers, value, mask, *rest)

    def _describe(self, pointers: Any, mask: Any, strays: Any) -> dict[str, Any]:
        """As struct OutOfBoundsAccess, for the tensor that the store starts nearest to."""
        addresses, is_on = self._interpreter.np.broadcast_arrays(pointers.data, mask.data)
        start = int(addresses[is_on.astype(bool)].min())
        begin, end = min(self._extents, key=lambda one: max(one[0] - start, start - one[1]))
        tensor = self._extents[begin, end]
        size = tensor.element_size()
        return {
            "role": f"its own tensor of shape {list(tensor.shape)}",
            "first": (int(addresses[strays].min()) - begin) // size,
            "last": (int(addresses[strays].max()) - begin) // size,
            "tensor_size": (end - begin) // size,
        }

    def _atomic(self, original: Any, builder: Any, operation: Any, *rest: Any) -> Any:
        return self._store(lambda own, *more: original(own, operation, *more), builder, *rest)
