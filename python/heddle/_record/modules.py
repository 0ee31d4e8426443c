"""Records what every module takes and gives, and the gradients of those tensors."""

from __future__ import annotations

import collections
import fnmatch
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from heddle import _fingerprints, _torch_internals
from heddle._record import tensors
from heddle._record.writer import Writer


def is_wanted(name: str, patterns: list[str]) -> bool:
    return not patterns or any(fnmatch.fnmatchcase(name, one) for one in patterns)


class ModuleRecorder:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._step = 0
        self._calls: collections.Counter[str] = collections.Counter()
        self._weights_written: set[str] = set()
        self._uses: dict[Any, list[Any]] = {}

    def begin_step(self, step: int) -> None:
        self._step, self._uses = step, {}
        self._weights_written.clear()

    def begin_pass(self, model: str) -> None:
        """For a call that is inside no other."""
        self._uses = {}
        self.write("pass", {}, model=model, grad=torch.is_grad_enabled())

    def end_pass(self) -> None:
        """The hooks keep their own lists, and the graph must be free to go."""
        self._uses = {}

    def write(self, event: str, named: dict[str, dict[str, Any]], **fields: Any) -> None:
        if self._writer.is_full:
            return
        for kind, group in named.items():
            if group:
                fields[kind] = {
                    name: self._writer.save(tensor, is_optional=True)
                    for name, tensor in group.items()
                    if tensors.can_be_saved(tensor)
                }
        self._writer.note(event, is_optional=True, **fields, step=self._step)

    def enter(self, module: nn.Module, name: str, depth: int, given: Any) -> Callable[[Any], None]:
        """`given` holds the arguments and the keywords. Returns what records the result."""
        call = self._calls[name]
        self._calls[name] += 1
        inputs = dict(tensors.tensors_in(given[0])) | dict(tensors.tensors_in(given[1]))
        fields: dict[str, Any] = {"module": name, "call": call, "class": type(module).__name__}
        named = {"tensors": inputs, "weights": self._sketch_weights(module, name)}
        self.write("enter", named, **fields, depth=depth)
        self._follow(inputs, name, call, "input")

        def leave(result: Any) -> None:
            outputs = dict(tensors.tensors_in(result))
            self.write("exit", {"tensors": outputs}, **fields)
            self._follow(outputs, name, call, "output")

        return leave

    def _sketch_weights(self, module: nn.Module, name: str) -> dict[str, torch.Tensor]:
        """Of what the module really computes with, which may be a copy or a buffer."""
        sketches: dict[str, torch.Tensor] = {}
        if name in self._weights_written:
            return sketches
        self._weights_written.add(name)
        own = _torch_internals.parameters_of(module) | _torch_internals.buffers_of(module)
        for key, parameter in own.items():
            weight = tensors.local(parameter)
            if weight is None or nn.parameter.is_lazy(weight):
                continue
            if not _fingerprints.holds_values(weight) or not weight.untyped_storage().size():
                continue
            weight = weight.detach()
            if weight.ndim < 2:
                if weight.numel():
                    sketches[key] = weight
            elif weight.numel() and weight.is_floating_point() and weight.itemsize > 1:
                # Both can be joined as the matrix is.
                sketches[f"{key}/row sums"] = weight.flatten(1).sum(1)
                sketches[f"{key}/first row"] = weight[0]
        return sketches

    def _follow(self, named: dict[str, torch.Tensor], name: str, call: int, side: str) -> None:
        for key, tensor in named.items():
            if not tensor.requires_grad or isinstance(tensor, nn.Parameter):
                continue
            node = (tensor.grad_fn, tensor.output_nr) if tensor.grad_fn else tensor
            if node not in self._uses:
                self._uses[node] = []
                hook = functools.partial(self._on_gradient, self._uses[node], self._step)
                tensor.register_hook(hook)
            self._uses[node].append((name, call, side, key))

    def _on_gradient(self, uses: list[Any], step: int, gradient: torch.Tensor | None) -> None:
        if gradient is not None and step == self._step:
            with _torch_internals.disable_function_modes():
                self.write("gradient", {"tensors": {"gradient": gradient}}, uses=list(uses))
