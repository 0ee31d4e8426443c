"""The parameters that an optimizer holds, with what their modules say of them."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from heddle import _fingerprints, _models, _torch_internals


def fingerprint(tensor: torch.Tensor) -> str:
    return _fingerprints.of(_torch_internals.local_tensor(tensor))


def is_constant(tensor: torch.Tensor) -> bool:
    flat = _torch_internals.local_tensor(tensor).detach().flatten()
    return bool((flat == flat[:1]).all())


def topic_of(group: Any) -> str:
    return str(dist.get_process_group_ranks(group))


@dataclasses.dataclass
class Held:
    name: str
    parameter: Any
    module: nn.Module | None = None
    ddp_group: Any = None

    def groups_where(self, placement: str) -> list[Any]:
        """Of a DTensor's mesh axes whose placement has that method true, such as `is_shard`."""
        placements = enumerate(getattr(self.parameter, "placements", ()))
        axes = (axis for axis, one in placements if getattr(one, placement)())
        return [self.parameter.device_mesh.get_group(axis) for axis in axes]


def held_by(optimizer: Any) -> list[Held]:
    roots = _models.roots()
    ddp_groups = {
        id(child): module.process_group
        for root in roots
        for module in root.modules()
        if isinstance(module, nn.parallel.DistributedDataParallel)
        for child in module.modules()
    }
    found: dict[int, Held] = {}
    for root in roots:
        for prefix, module in root.named_modules():
            for name, one in module.named_parameters(prefix, recurse=False):
                found.setdefault(id(one), Held(name, one, module, ddp_groups.get(id(module))))
    parameters = (one for group in optimizer.param_groups for one in group["params"])
    return [found.get(id(one)) or Held(f"parameter {at}", one) for at, one in enumerate(parameters)]
