"""`--check seeds`: what each rank should have drawn for itself, and has in common with the rest."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import nn
from torch.optim import optimizer as optimizers

from heddle import _fingerprints, _torch_internals
from heddle._launch.first_step import FirstStep
from heddle._launch.held import Held, fingerprint, held_by, is_constant, topic_of
from heddle._launch.rank import Rank
from heddle._record import frameworks, tensors

SAME_BATCH = "data-parallel ranks have the same batch; is a DistributedSampler missing?"


def _report_equal_shards(rank: Rank, held: Held) -> None:
    sets = [(topic_of(one), one.size()) for one in held.groups_where("is_shard")]
    if getattr(held.parameter, "tensor_model_parallel", False):
        group = frameworks.tensor_parallel_group(held.parameter)
        sets.append((topic_of(group), group.size()) if group else ("all", rank.ranks))
    if sets and not is_constant(held.parameter):
        headline = f"the shards of {held.name} start equal bit for bit; did they share a seed?"
        for topic, ranks in sets:
            value = fingerprint(held.parameter)
            rank.report_coincidence(f"{held.name} {topic}", ranks, "equal_shards", headline, value)


def _data_parallel_groups(model: nn.Module) -> list[Any]:
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return [model.process_group]
    return _torch_internals.fsdp_groups_of(model)


def watch(rank: Rank, first_step: FirstStep) -> None:
    seen: weakref.WeakSet[Any] = weakref.WeakSet()

    def before_step(optimizer: Any, *_: Any) -> None:
        if optimizer in seen:
            return
        seen.add(optimizer)
        _torch_internals.CALL_MODULE.replace(call_module)
        all_held = held_by(optimizer)
        for held in all_held:
            _report_equal_shards(rank, held)
        # A script that reduces by itself shows the same batch in the same gradients.
        own = [first_step.unreduced.get(id(held.parameter), "") for held in all_held]
        if first_step.has_reduced and all(own) and not any(one.ddp_group for one in all_held):
            value = f"gradients before their reduction of {own[0]}"
            rank.report_coincidence(" ".join(own), rank.ranks, "same_batch", SAME_BATCH, value)

    def before_forward(model: nn.Module, arguments: Any, keywords: Any) -> None:
        """Only for the first model that is called with gradients, and its first call."""
        if not torch.is_grad_enabled() or not (groups := _data_parallel_groups(model)):
            return
        _torch_internals.CALL_MODULE.replace(call_module)
        given = (tensors.local(one) for _, one in tensors.tensors_in((arguments, keywords)))
        batch = [one for one in given if _fingerprints.holds_values(one) and not is_constant(one)]
        for group in groups if batch and not _torch_internals.is_inferring_shapes() else ():
            value = ", ".join(map(fingerprint, batch))
            rank.report_coincidence(topic_of(group), group.size(), "same_batch", SAME_BATCH, value)

    def call(model: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling():
            before_forward(model, arguments, keywords)
        return call_module(model, *arguments, **keywords)

    call_module = _torch_internals.CALL_MODULE.get()
    _torch_internals.CALL_MODULE.replace(call)
    optimizers.register_optimizer_step_pre_hook(before_step)
