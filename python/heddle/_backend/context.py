"""What a report says of a call besides its line: the frames around that, and what it is for."""

from __future__ import annotations

import collections
import re
import sys
import weakref
from typing import Any

import torch
from torch import nn

from heddle import _frames, _torch_internals

_JOIN = "torch.distributed.algorithms.join"


class Parameters:
    """Names a tensor that is a parameter or a gradient. Its shape narrows the search."""

    def __init__(self) -> None:
        self._modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._by_shape: dict[Any, list[tuple[str, Any, str]]] | None = {}
        torch.nn.modules.module.register_module_module_registration_hook(self._note)
        torch.nn.modules.module.register_module_parameter_registration_hook(self._note)

    def _note(self, module: nn.Module, _name: str, _member: Any) -> None:
        if not torch.compiler.is_dynamo_compiling() and id(module) not in self._modules:
            self._modules[id(module)], self._by_shape = module, None

    def _index(self) -> dict[Any, list[tuple[str, Any, str]]]:
        """A parameter goes by its module and its key, since one may be replaced or swapped."""
        modules = list(self._modules.values())
        inner = {id(x) for module in modules for x in _torch_internals.children_of(module).values()}
        by_shape = collections.defaultdict(list)
        for root in (module for module in modules if id(module) not in inner):
            for prefix, module in nn.Module.named_modules(root):
                for key, parameter in _torch_internals.parameters_of(module).items():
                    if type(parameter) is nn.Parameter:
                        name = f"{prefix}.{key}".removeprefix(".")
                        by_shape[parameter.shape].append((name, weakref.ref(module), key))
        return by_shape

    def describe(self, tensor: torch.Tensor) -> str:
        if self._by_shape is None:
            self._by_shape = self._index()
        for name, reference, key in self._by_shape.get(tensor.shape, ()):
            if (module := reference()) is None:
                continue
            parameter: Any = _torch_internals.parameters_of(module).get(key)
            if type(parameter) is not nn.Parameter or not parameter.is_leaf or not tensor.numel():
                continue
            for role, own in (("the parameter", parameter), ("the gradient of", parameter.grad)):
                if own is not None and not own.is_sparse and own.data_ptr() == tensor.data_ptr():
                    return f"{role} {name}"
        return ""


def describe(subject: str) -> tuple[str, bytes]:
    """The current call's site, and lines for the end of its signature."""
    if not subject and (caller := _frames.script_that_calls()):
        return _frames.site_of(caller), b""
    frames: dict[object, str] = {}  # The innermost of each origin, up to the user's.
    script = shadows = ""
    for frame in _frames.calling_frames():
        if _frames.only_passes_calls_on(frame):
            continue
        origin = _frames.origin_of(frame.f_code.co_filename)
        has_passed_user = _frames.Origin.USER in frames
        if _frames.is_scripts(frame):
            script = _frames.site_of(frame) if has_passed_user else ""
            break
        if not has_passed_user:
            if frame.f_code.co_name == "__exit__" and frame.f_globals.get("__name__") == _JOIN:
                shadows = "yes"
            subject = subject or _torch_internals.fsdp_unit_of(frame)
            if origin not in frames:
                frames[origin] = _frames.site_of(frame).rpartition("-packages/")[2]
    library = frames.get(_frames.Origin.LIBRARY) or frames.get(_frames.Origin.RUNTIME, "")
    fields = {
        "subject": subject,
        "library_site": library,
        "script_site": script,
        "shadows": shadows,
    }
    lines = (f"\n{name}={' '.join(value.splitlines())}" for name, value in fields.items() if value)
    return _frames.current_site(), "".join(lines).encode(errors="replace")


def unit_or_site() -> str:
    """For a report that adds calls up. All of FSDP's would otherwise have the line of the model."""
    site = _frames.current_site()
    units = map(_torch_internals.fsdp_unit_of, _frames.outwards(sys._getframe()))
    unit = re.sub(r"\.\d+\b", ".*", next(filter(None, units), ""))
    return f"{site} ({unit})" if unit else site
