"""A problem of KernelBench: a file with Model, get_inputs and get_init_inputs.

Its sizes are global integers, from which the file may compute others. To change one, the file is
run again with that global pinned. Shapes are found on PyTorch's meta device, which has no values.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import pathlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from heddle._check.binding import Binding, Vocabulary
from heddle._check.errors import Unfit, describe
from heddle._check.modules import ModuleClass, seeded

Sizes = dict[str, int]
Message = dict[str, Any]

# A smaller argument of the constructor is part of the operation, as a filter's width or RGB's three
# channels are.
SMALLEST_SWEPT = 16
# The factor of inputs of the kind "large", as in heddle/ops/operation.h.
LARGE = 40
# Two modules are compared with their sizes cut to one of these, or else whole.
SMALL_SIZES = (64, 1024, sys.maxsize)
# Weights that are this alike, and not equal, are the same draw with a factor folded in.
LEAST_COSINE_OF_FOLDED = 0.9


def _integers(name: str, value: Any) -> Sizes:
    """Those of a global, where `shape = (8, 64)` has shape_0 and shape_1."""
    if isinstance(value, tuple | list):
        return {f"{name}_{i}": one for i, one in enumerate(value) if type(one) is int}
    return {name: value} if type(value) is int else {}


class _Pinning(dict[str, Any]):
    """Stands between a file's top level and its globals."""

    def __init__(self, scope: dict[str, Any], pins: Sizes) -> None:
        self._scope, self._pins = scope, pins

    def __getitem__(self, name: str) -> Any:
        return self._scope[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if type(value) in (tuple, list):
            value = type(value)(self._pins.get(f"{name}_{i}", one) for i, one in enumerate(value))
        self._scope[name] = self._pins.get(name, value)


class Problem:
    def __init__(self, path: str) -> None:
        self._torch: Any = importlib.import_module("torch")
        self._path = os.path.abspath(path)
        try:
            self._code = compile(pathlib.Path(path).read_bytes(), self._path, "exec")
        except (SyntaxError, ValueError) as error:
            raise Unfit(f"{path} is not valid Python: {error}") from error
        self.own_scope = self.scope({})
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if name not in self.own_scope:
                raise Unfit(f"{path} has no {name}, so it is no problem of KernelBench")

    def scope(self, sizes: Sizes) -> dict[str, Any]:
        scope = {"__name__": "problem", "__file__": self._path}
        exec(self._code, scope, _Pinning(scope, sizes))
        return scope

    def construct(self, sizes: Sizes, kind: Any = None) -> Any:
        scope = self.scope(sizes)
        with seeded(0):
            arguments = scope["get_init_inputs"]()
        return (kind or scope["Model"])(*arguments)

    def blank_inputs(self, sizes: Sizes) -> list[Any]:
        with self._torch.device("meta"):
            return list(self.scope(sizes)["get_inputs"]())

    def make(self, sizes: Sizes, seed: int, kind: str) -> list[Any]:
        """The tensors of get_inputs, whose structure, such as a triangle's, each kind keeps."""
        torch = self._torch
        factor = LARGE if kind == "large" else 1

        def signed(*arguments: Any, **keywords: Any) -> Any:
            return torch.randn(*arguments, **keywords) * factor

        drawing = mock.patch.object(torch, "rand", torch.rand if kind == "normal" else signed)
        with seeded(seed), drawing:
            return [one for one in self.scope(sizes)["get_inputs"]() if torch.is_tensor(one)]

    @functools.cached_property
    def own_sizes(self) -> Sizes:
        """The globals that can be swept, with the problem's values."""
        own = self._all_integers({})
        derived = {
            other
            for name, value in own.items()
            for other, moved in self._all_integers({name: 2 * value}).items()
            if other != name and moved != own.get(other)
        }
        before = self._extent({})
        sizes = {}
        for name, value in own.items():
            if name in derived or value < 2:
                continue
            with contextlib.suppress(Exception):  # Then it cannot change alone.
                shapes, weights, arguments = self._extent({name: 2 * value})
                is_structure = arguments != before[2] and value < SMALLEST_SWEPT
                if (shapes != before[0] or weights > before[1]) and not is_structure:
                    sizes[name] = value
        return sizes

    def _all_integers(self, sizes: Sizes) -> Sizes:
        found = (_integers(*item) for item in self.scope(sizes).items())
        return {name: value for one in found for name, value in one.items()}

    def _extent(self, sizes: Sizes) -> tuple[list[Any], int, str]:
        """The inputs' shapes, the number of weights, and the constructor's arguments."""
        with self._torch.device("meta"):
            weights = sum(one.numel() for one in self.construct(sizes).parameters())
            arguments = repr(self.scope(sizes)["get_init_inputs"]())
        return [getattr(one, "shape", None) for one in self.blank_inputs(sizes)], weights, arguments

    def measure(self, sizes: Sizes) -> Message:
        """The reply to a request of that name."""
        torch = self._torch
        counter = importlib.import_module("torch.utils.flop_counter").FlopCounterMode(display=False)
        try:
            inputs = self.blank_inputs(sizes)
            with torch.device("meta"), torch.no_grad():
                model = self.construct(sizes)
                with counter:
                    results = model(*inputs)
        except Exception as error:
            return {"why_invalid": describe(error)}

        def form(name: str, tensor: Any) -> Message:
            dtype = str(tensor.dtype).removeprefix("torch.")
            return {"name": name, "shape": list(tensor.shape), "dtype": dtype}

        names = [*inspect.signature(model.forward).parameters]
        names += [f"input{i + 1}" for i in range(len(names), len(inputs))]
        results = results if isinstance(results, tuple | list) else [results]
        return {
            "inputs": [form(*p) for p in zip(names, inputs, strict=False) if torch.is_tensor(p[1])],
            "parameters": [form(*pair) for pair in model.named_parameters()],
            "results": [form("", one) for one in results if torch.is_tensor(one)],
            "operations": counter.get_total_flops(),
        }

    def can_share_weights(self, answer: Any) -> bool:
        """Whether the answer holds the model's tensors and no others, so that it can take any.

        One that has fused, transposed or scaled them as it was built must be left with its own.
        """
        for most in SMALL_SIZES:
            sizes = {name: min(value, most) for name, value in self.own_sizes.items()}
            with contextlib.suppress(Exception):
                ours, theirs = (self._tensors_of(sizes, kind) for kind in (None, answer))
                return ours.keys() == theirs.keys() and not any(
                    self._is_reworked(ours[name], theirs[name].cpu()) for name in ours
                )
        return False

    def _tensors_of(self, sizes: Sizes, kind: Any) -> dict[str, Any]:
        with seeded(0):
            module = self.construct(sizes, kind)
        return dict(module.state_dict()) | {
            f"{prefix}.{name}": value
            for prefix, part in module.named_modules()
            for name, value in (vars(part) | dict(part.named_buffers(recurse=False))).items()
            if self._torch.is_tensor(value)
        }

    def _is_reworked(self, ours: Any, theirs: Any) -> bool:
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return True
        cosine = self._torch.cosine_similarity(
            ours.double().flatten(), theirs.double().flatten(), 0
        )
        return not ours.equal(theirs) and (
            cosine.abs() > LEAST_COSINE_OF_FOLDED or not theirs.any()
        )


class ProblemModule(ModuleClass):
    """The problem's model or, with `answer`, that class."""

    def __init__(self, problem: Problem, answer: Any, scope: dict[str, Any]) -> None:
        super().__init__(answer or problem.own_scope["Model"])
        self._problem, self._answer, self._scope = problem, answer, scope
        self.takes_weights = answer is None or problem.can_share_weights(answer)

    def construct(self, scalars: dict[str, Any]) -> Any:
        return self._problem.construct(scalars, self._answer)

    def call(
        self,
        scalars: dict[str, Any],
        given: dict[str, Any] | None,
        arguments: list[Any],
        keywords: dict[str, Any],
        on_start: Callable[[], None],
    ) -> Any:
        tensors = iter(arguments)
        arguments = [
            next(tensors).view(one.shape) if self._torch.is_tensor(one) else one
            for one in self._problem.blank_inputs(scalars)
        ]
        with self._following(self._problem.scope(scalars)):
            weights = given if self.takes_weights else None
            return super().call(scalars, weights, arguments, keywords, on_start)

    @contextlib.contextmanager
    def _following(self, moved: dict[str, Any]) -> Iterator[None]:
        """An answer's file often has a copy of the problem's sizes."""
        copies = {
            name: value
            for name, value in self._problem.own_scope.items()
            if _integers(name, value)
            and _integers(name, self._scope.get(name)) == _integers(name, value)
        }
        self._scope.update({name: moved[name] for name in copies})
        try:
            yield
        finally:
            self._scope.update(copies)


class ProblemBinding(Binding):
    """Passes the inputs in their order, whatever the parameters are called."""

    module: ProblemModule

    def __init__(
        self, problem: Problem, answer: Any, overrides: dict[str, str], vocabulary: Vocabulary
    ) -> None:
        super().__init__(answer or problem.own_scope["Model"], overrides, vocabulary)
        if not self.module:
            raise Unfit("an answer to --problem is an nn.Module class, most often ModelNew")
        self.module = ProblemModule(problem, answer, self.scope if answer else {})
        self._named, self._takes_any_number = [], True
