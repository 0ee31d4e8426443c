"""Makes a result that a kernel allocates start as `out` does, so that holes in it show."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from heddle._check.arrays import Arrays, torch_internals

ALLOCATORS = ("aten::empty", "aten::empty_like", "aten::new_empty", "aten::empty_strided")


def _watching_extensions(mark: Callable[[Any], None]) -> Any:
    """C++ calls no Python function to allocate, but it goes through PyTorch's dispatcher."""

    def dispatch(
        _self: Any, operator: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        made = operator(*arguments, **(keywords or {}))
        if operator.name().partition(".")[0] in ALLOCATORS:
            mark(made)
        return made

    # Otherwise PyTorch imports its compiler, to keep that out of the mode.
    members = {"__torch_dispatch__": dispatch, "_should_skip_dynamo": classmethod(lambda _: False)}
    return type("Marking", (torch_internals().DispatchMode,), members)()


def _allocators(arrays: Arrays) -> list[tuple[Any, str]]:
    # A compiler that traces the kernel must see the real ones.
    if "torch._inductor.compile_fx" in sys.modules:
        return []
    makers = [(arrays.library, "empty"), (arrays.library, "empty_like")]
    return [*makers, (arrays.library.Tensor, "new_empty")] if arrays.is_torch else makers


@contextlib.contextmanager
def filling(arrays: Arrays, value: float) -> Iterator[None]:
    """For all uninitialised reals, which would otherwise hold what an earlier run has left."""

    def filled(make: Any) -> Any:
        @functools.wraps(make)
        def run(*arguments: Any, **keywords: Any) -> Any:
            made = make(*arguments, **keywords)
            if arrays.is_float(made):
                (made.detach() if arrays.is_torch else made)[...] = value
            return made

        return run

    with contextlib.ExitStack() as stack:
        for owner, name in _allocators(arrays):
            stack.enter_context(mock.patch.object(owner, name, filled(getattr(owner, name))))
        yield


@contextlib.contextmanager
def marking(arrays: Arrays, out: Any) -> Iterator[None]:
    lent, start = False, arrays.copy(out)

    def is_like_out(made: Any) -> bool:
        return (math.prod(made.shape), made.dtype) == (math.prod(out.shape), out.dtype) and (
            not arrays.is_torch or made.device == out.device
        )

    def mark(made: Any) -> None:
        if is_like_out(made):
            made[...] = start.reshape(made.shape)

    def marked(make: Any) -> Any:
        @functools.wraps(make)
        def run(*arguments: Any, **keywords: Any) -> Any:
            nonlocal lent
            made = make(*arguments, **keywords)
            # The first is `out` itself, which has fences around it.
            if not lent and is_like_out(made):
                lent = made.is_contiguous() if arrays.is_torch else made.flags.c_contiguous
                if lent:
                    return out.reshape(made.shape)
            mark(made)
            return made

        return run

    with contextlib.ExitStack() as stack:
        if makers := _allocators(arrays):
            for owner, name in makers:
                stack.enter_context(mock.patch.object(owner, name, marked(getattr(owner, name))))
            # The mode slows every operator, so it is kept for kernels that build an extension.
            if arrays.is_torch and "torch.utils.cpp_extension" in sys.modules:
                stack.enter_context(_watching_extensions(mark))
        # For any other C++, the allocator tends to hand back what was just freed.
        if arrays.is_torch:
            arrays.finish()
            start.clone()
        yield
