"""Notes the lines at which a script acts on a value of a GPU's, which a forecast has made up."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from heddle import _frames
from heddle._forecast.steps import Steps

_BRANCHES, _COUNTS = "branches on", "takes a size or an index from"


class MadeUp:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self.uses: dict[str, str] = {}  # By site.

    def _is_on(self) -> bool:
        return self._steps.position.step > 0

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

        def reading(name: str) -> None:
            original = getattr(torch.Tensor, name)

            @functools.wraps(original)
            def read(tensor: Any, /, **names: Any) -> Any:
                value = original(tensor, **names)
                if torch.compiler.is_compiling() or not tensor.is_cuda or not self._is_on():
                    return value
                caller = _frames.origin_of(sys._getframe(1).f_code.co_filename)
                if name == "__bool__":
                    # Libraries test masks all the time, and those are seldom made up.
                    if caller is _frames.Origin.USER:
                        self.note(_BRANCHES)
                elif type(value) is float:
                    return made_up_float(value) if caller is _frames.Origin.USER else value
                # Outside a model, a count is most often only logged.
                elif caller is not _frames.Origin.RUNTIME and self._steps.is_within_model:
                    self.note(_COUNTS)
                return value

            setattr(torch.Tensor, name, read)

        for name in ("__bool__", "item", "__int__", "__index__", "tolist", "nonzero"):
            reading(name)
