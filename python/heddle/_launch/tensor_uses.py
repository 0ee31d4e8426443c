"""Shows a rank's claims and its backlog each use of a tensor, while they have any to look out for.

The function mode is always on, and costs little. It turns on a dispatch mode, which knows what an
operator reads and writes, only for a function that is given one of those tensors.
"""

from __future__ import annotations

import functools
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from heddle import _frames, _torch_internals
from heddle._backend.backlog import Backlog
from heddle._backend.claims import Claims
from heddle._backend.storages import tensors_in

# These read values without an operator, or run several that are none of the script's business.
_READERS = {"tolist", "__repr__", "__format__", "__reduce_ex__"}
# What they give can be read where heddle does not see it.
_EXPORTERS = {"numpy", "__array__", "__dlpack__", "data_ptr"}
# They use tensors that they are not given.
_BACKWARD = {"backward", "grad"}
# Operators that look only at a tensor's form.
_FORM_ONLY = re.compile(r"(new|is|sym|_has)_.*|.*(_like|record_stream|unsafe_view)")


def _is_heddles_own() -> bool:
    names = (frame.f_globals.get("__name__", "") for frame in _frames.outwards(sys._getframe(1)))
    return any(name.startswith("heddle._backend.") for name in names)


class _Operators(_torch_internals.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, claims: Claims, backlog: Backlog) -> None:
        super().__init__()
        self._claims, self._backlog = claims, backlog

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = tensors_in([*args, *kwargs.values()])
        is_wanted = self._claims.concern(tensors) or self._backlog.is_active
        if not is_wanted or "c10d" in func.namespace or not hasattr(func, "tags"):
            return func(*args, **kwargs)
        if any(map(_torch_internals.dispatches_to_python, tensors)):
            return NotImplemented  # The subclass then calls operators on plain tensors.
        name = func.__name__.partition(".")[0]
        is_form_only = _FORM_ONLY.fullmatch(name)
        if is_form_only or func.is_view or torch.Tag.inplace_view in func.tags or _is_heddles_own():
            return func(*args, **kwargs)
        written = tensors_in(
            args[at] if at < len(args) else kwargs.get(keyword)
            for at, keyword in _torch_internals.written_arguments(func)
        )
        self._claims.check_operator("item" if "scalar_dense" in name else name, tensors, written)
        if self._backlog.is_active:
            return self._backlog.run_operator(func, args, kwargs)
        return func(*args, **kwargs)


class TensorUses(TorchFunctionMode):
    """torch.compile traces through this."""

    def __init__(self, claims: Claims, backlog: Backlog) -> None:
        super().__init__()
        self._claims, self._backlog = claims, backlog

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling() or not (
            self._claims.any or self._backlog.is_active
        ):
            return func(*args, **(kwargs or {}))
        return self._watch(func, args, kwargs or {})

    def _watch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__") or "distributed" in str(getattr(func, "__module__", "")):
            return func(*args, **kwargs)
        with _torch_internals.disable_function_modes():
            tensors = tensors_in([*args, *kwargs.values()])
            is_claimed = self._claims.concern(tensors)
            if name in _READERS or name in _EXPORTERS:
                if is_claimed and name in _READERS:
                    self._claims.check_operator(name.strip("_"), tensors, [])
                if self._backlog.holds(tensors) or (name in _READERS and tensors[0].is_cuda):
                    self._backlog.join()
        if is_claimed or self._backlog.is_active or name in _BACKWARD:
            with _Operators(self._claims, self._backlog):
                return func(*args, **kwargs)
        return func(*args, **kwargs)


def keep_everywhere(mode: TorchFunctionMode) -> None:
    """A mode holds in one thread, and not within the functions that it has seen, like backward."""

    def under_mode(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(*arguments: Any, **keywords: Any) -> Any:
            if mode in _torch_internals.function_mode_stack():
                return function(*arguments, **keywords)
            with mode:
                return function(*arguments, **keywords)

        return run

    mode.__enter__()
    for owner, name in (
        (threading.Thread, "_bootstrap_inner"),
        (torch.autograd, _torch_internals.RUN_BACKWARD.attribute),
    ):
        setattr(owner, name, under_mode(getattr(owner, name)))
