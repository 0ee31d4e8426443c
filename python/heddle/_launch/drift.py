"""`--check drift`: replicas of a parameter that differ after an optimizer's step.

DTensor and DDP say who holds replicas. Of other parameters, those that were equal before the first
step are taken to be replicas.
"""

from __future__ import annotations

import dataclasses
import fnmatch
import weakref
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.optim import optimizer as optimizers

from heddle import _torch_internals
from heddle._launch import fingerprints, models
from heddle._launch.rank import Rank


@dataclasses.dataclass
class Watched:
    name: str
    parameter: torch.Tensor
    replica_sets: list[tuple[str, int]]  # A topic for each set of replicas, and its size.


def _is_constant(parameter: torch.Tensor) -> bool:
    flat = _torch_internals.local_tensor(parameter).detach().flatten()
    return bool((flat == flat[:1]).all())


def _owners() -> Iterator[tuple[str, nn.Module, Any]]:
    """Every live module with its name, and the group of the DDP around it."""
    roots = models.roots()
    modules = [module for root in roots for module in root.modules()]
    groups = {
        id(child): module.process_group
        for module in modules
        if isinstance(module, nn.parallel.DistributedDataParallel)
        for child in module.modules()
    }
    for root in roots:
        for name, module in root.named_modules():
            yield name, module, groups.get(id(module))


def _replica_sets(
    rank: Rank, parameter: torch.Tensor, module: nn.Module | None, ddp: Any
) -> list[tuple[str, int]]:
    groups = [] if ddp is None else [ddp]
    if hasattr(parameter, "placements"):
        axes = (axis for axis, one in enumerate(parameter.placements) if one.is_replicate())
        groups += map(parameter.device_mesh.get_group, axes)
    replica_sets = [(str(dist.get_process_group_ranks(one)), one.size()) for one in groups]
    if hasattr(parameter, "placements") or getattr(parameter, "tensor_model_parallel", False):
        return replica_sets
    evidence = [parameter]
    if _is_constant(parameter):
        # Shards of a zero bias start equal too, so it goes with the weight beside it.
        siblings = module.parameters(recurse=False) if module is not None else ()
        evidence = [one for one in siblings if not _is_constant(one)]
        # So do the norms of different pipeline stages.
        if not evidence and (rank.has_sent_messages or "norm" not in type(module).__name__.lower()):
            return replica_sets
    start = " ".join(
        fingerprints.of(_torch_internals.local_tensor(one)) for one in evidence or [parameter]
    )
    return [*replica_sets, (start, rank.ranks)]


def _find_replicas(rank: Rank, optimizer: Any, sharded: list[str]) -> list[Watched]:
    found: dict[int, tuple[str, nn.Module | None, Any]] = {}
    for prefix, module, ddp in _owners():
        for name, parameter in module.named_parameters(prefix, recurse=False):
            found.setdefault(id(parameter), (name, module, ddp))
    watched = []
    parameters = (one for group in optimizer.param_groups for one in group["params"])
    for index, parameter in enumerate(parameters):
        name, module, ddp = found.get(id(parameter), (f"parameter {index}", None, None))
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in sharded):
            watched.append(Watched(name, parameter, _replica_sets(rank, parameter, module, ddp)))
    return watched


def watch(rank: Rank, sharded: list[str]) -> None:
    watched: weakref.WeakKeyDictionary[Any, list[Watched]] = weakref.WeakKeyDictionary()
    steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def before(optimizer: Any, *_: Any) -> None:
        if optimizer not in watched:
            watched[optimizer] = _find_replicas(rank, optimizer, sharded)

    def after(optimizer: Any, *_: Any) -> None:
        step = steps[optimizer] = steps.get(optimizer, 0) + 1
        for one in watched[optimizer]:
            if not one.replica_sets:
                continue
            value = fingerprints.of(_torch_internals.local_tensor(one.parameter))
            headline = f"the replicas of {one.name} differ after step {step}"
            for topic, ranks in one.replica_sets:
                rank.report_value(
                    f"{type(optimizer).__name__} {one.name} {topic}",
                    ranks,
                    "drift",
                    headline,
                    value,
                )

    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)
