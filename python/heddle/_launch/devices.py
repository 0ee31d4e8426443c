"""Maps the script's GPUs onto the ones that are here."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from heddle import _torch_internals
from heddle._backend.backlog import Backlog
from heddle._backend.claims import Claims
from heddle._launch import stand_ins
from heddle._launch.logical_gpus import LogicalGpus
from heddle._launch.tensor_uses import TensorUses, keep_everywhere

_Device = torch.device
_parse_to = _torch_internals.parse_to
# Loading tries the lowest number first. The CPU has 10, and CUDA 20.
_BEFORE_CUDAS_DESERIALIZER = 15


class Redirection(TensorUses):
    """Changes every device that a torch function is given. torch.compile traces through this."""

    def __init__(self, logical: LogicalGpus, claims: Claims, backlog: Backlog) -> None:
        super().__init__(claims, backlog)
        self.logical, self.gpus = logical, logical.real

    def real(self, device: Any) -> Any:
        if isinstance(device, str) and (device == "cuda" or device.startswith("cuda:")):
            index = int(device[5:]) if device[5:] else None
        elif isinstance(device, _Device) and device.type == "cuda":
            index = device.index
        elif isinstance(device, int) and not isinstance(device, bool) and device >= 0:
            index = device
        else:
            return device
        if not torch.compiler.is_dynamo_compiling():
            self.logical.note(index)
        return "cuda" if index is None else f"cuda:{index % self.gpus}"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs:
            kwargs = {**kwargs, "device": self.real(kwargs["device"])}
        if func is _Device:
            whole = self._whole_device(*args, **kwargs)
            return func(self.real(whole))
        if func is torch.Tensor.to and len(args) > 1:
            args = (args[0], self.real(args[1]), *args[2:])
        elif func is _parse_to and args:
            args = (self.real(args[0]), *args[1:])
        elif func is torch.Tensor.cuda:
            return self._move_to_gpu(*args, **kwargs)
        return TensorUses.__torch_function__(self, func, types, args, kwargs)

    def _move_to_gpu(
        self, tensor: Any, device: Any = None, non_blocking: bool = False, **keywords: Any
    ) -> Any:
        real = self.real("cuda" if device is None else device)
        return tensor.to(real, non_blocking=non_blocking, **keywords)

    def _whole_device(self, type: Any = None, index: int | None = None, device: Any = None) -> Any:
        given = device if type is None else type
        return given if index is None else f"{given}:{index}"


def _map_loaded_storages(mode: Redirection) -> None:
    def restore(storage: Any, location: str) -> Any:
        real = mode.real(location)
        return (
            None
            if real == location
            else torch.serialization.default_restore_location(storage, real)
        )

    torch.serialization.register_package(_BEFORE_CUDAS_DESERIALIZER, lambda storage: None, restore)


def _show_constructors_to_compiler() -> None:
    """Up to 2.11, torch.compile passes only a few of them to a mode: ones, but not arange."""
    listed = torch.overrides.get_overridable_functions
    torch.overrides.get_overridable_functions = lambda: {
        **listed(),
        **_torch_internals.tensor_constructors(),
    }


def _map_visible_devices(logical: LogicalGpus) -> None:
    """For scripts that pick their GPU by setting CUDA_VISIBLE_DEVICES to their rank."""
    variable, gpus = "CUDA_VISIBLE_DEVICES", logical.real
    here = os.environ.get(variable, ",".join(map(str, range(gpus)))).split(",")[:gpus]

    class Environment(type(os.environ)):  # type: ignore[misc]
        def __setitem__(self, name: str, value: str) -> None:
            if name == variable and all(word.strip().isdigit() for word in value.split(",")):
                logical.visible = [int(word) for word in value.split(",")]
                if gpus:
                    value = ",".join(dict.fromkeys(here[index % gpus] for index in logical.visible))
            super().__setitem__(name, value)

    os.environ.__class__ = Environment


def _map_indices(logical: LogicalGpus) -> None:
    """torch.cuda and DDP turn a device into its index through a few private functions."""

    def modulo_gpus(find: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(find)
        def run(*arguments: Any, **keywords: Any) -> int:
            index = find(*arguments, **keywords)
            if not index or index < 0:
                return index
            logical.note(index)
            return index % logical.real

        return run

    name = _torch_internals.DEVICE_INDEX_FUNCTION
    for module in _torch_internals.modules_with_device_index_function():
        vars(module)[name] = modulo_gpus(vars(module)[name])


def limit_memory(limit: int) -> None:
    """On real GPUs, from when the script starts CUDA."""

    def apply() -> None:
        for index in range(torch.cuda.device_count()):
            total = torch.cuda.get_device_properties(index).total_memory
            torch.cuda.set_per_process_memory_fraction(min(limit / total, 1.0), index)

    _torch_internals.WHEN_CUDA_STARTS.get()(apply)


def map_onto_one(logical: LogicalGpus) -> None:
    """For a rank that runs alone. The first of a node needs no mode, which would slow its host."""
    if logical.local_rank:
        redirect(logical, Claims(), Backlog())
    elif logical.are_mapped:
        _map_indices(logical)
        stand_ins.install(logical, lambda device: device)


def redirect(logical: LogicalGpus, claims: Claims, backlog: Backlog) -> None:
    if logical.are_mapped or not logical.real:
        _map_visible_devices(logical)
    if logical.are_mapped:
        mode = Redirection(logical, claims, backlog)
        _map_indices(logical)
        stand_ins.install(logical, mode.real)
        _map_loaded_storages(mode)
        _show_constructors_to_compiler()
        keep_everywhere(mode)
    else:
        stand_ins.install(logical, lambda device: device)
        keep_everywhere(TensorUses(claims, backlog))
