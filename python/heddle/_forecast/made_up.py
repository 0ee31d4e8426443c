"""Notes the lines at which a script acts on a value of a GPU's, which a forecast has made up."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from heddle import _frames

_BRANCHES, _COUNTS = "branches on", "takes a size or an index from"


class MadeUp:
    def __init__(self, is_on: Callable[[], bool]) -> None:
        self._is_on = is_on
        self.uses: dict[str, str] = {}  # By site.

    def note(self, use: str) -> None:
        if self._is_on():
            self.uses.setdefault(_frames.current_site(), use)

    def _float_class(self) -> type:
        """Printing a loss is harmless, and comparing it is not."""

        def comparison(name: str) -> Any:
            def compare(own: float, other: Any) -> Any:
                if _frames.is_users(sys._getframe(1)):
                    self.note(_BRANCHES)
                return getattr(float, name)(own, other)

            return compare

        def arithmetic(name: str) -> Any:
            def compute(own: float, other: Any) -> Any:
                result = getattr(float, name)(own, other)
                return made(result) if type(result) is float else result

            return compute

        members = {f"__{x}__": comparison(f"__{x}__") for x in ("lt", "le", "gt", "ge")}
        for word in ("add", "sub", "mul", "truediv"):
            members |= {name: arithmetic(name) for name in (f"__{word}__", f"__r{word}__")}
        made = type("float", (float,), members | {"__reduce__": lambda own: (float, (float(own),))})
        return made

    def watch(self) -> None:
        made_up_float = self._float_class()

        def reading(name: str, use: str) -> None:
            original = getattr(torch.Tensor, name)

            @functools.wraps(original)
            def read(tensor: Any) -> Any:
                value = original(tensor)
                if torch.compiler.is_compiling() or not tensor.is_cuda or not self._is_on():
                    return value
                # Libraries test masks and counts all the time, and those are seldom made up.
                if not _frames.is_users(sys._getframe(1)):
                    return value
                if type(value) is float:
                    return made_up_float(value)
                if not tensor.is_floating_point() or name == "__bool__":
                    self.note(use)
                return value

            setattr(torch.Tensor, name, read)

        reading("__bool__", _BRANCHES)
        for name in ("item", "__int__", "__index__", "tolist"):
            reading(name, _COUNTS)
