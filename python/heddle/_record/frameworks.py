"""Where FSDP, DeepSpeed and Megatron keep their shards, and where they clip gradients.

These are private names of theirs. A version that lacks one leaves that parameter's gradient out of
the recording, and `diff` says so.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

# A run of a flattened parameter: the index of its first element, and the elements.
Run = tuple[int, torch.Tensor]
# Is given the tensors whose gradients are about to be clipped, and then the norm that was used.
OnClip = Callable[[Any], Callable[[Any], None]]


def is_flattened(parameter: torch.Tensor) -> bool:
    return hasattr(parameter, "_fsdp_flattened") or hasattr(parameter, "_shard_param_infos")


def flattened_parameters(module: nn.Module) -> Iterator[tuple[Any, Any, torch.Size, list[Run]]]:
    """Of a unit of the first FSDP: the flat parameter, and for each of its own, the pairs of module
    and key, the shape and this rank's run."""
    flat = getattr(vars(module).get("_handle"), "flat_param", None)
    if flat is None:
        return
    data = getattr(flat, "_local_shard", flat).detach()
    for own, shape, shard in zip(
        flat._param_infos, flat._shapes, flat._shard_param_infos, strict=True
    ):
        owners = [(own.module, own.param_name)]
        owners += [
            (one.module, one.param_name)
            for one in flat._shared_param_infos
            if one.prim_module is own.module and one.prim_param_name == own.param_name
        ]
        runs = []
        if shard.in_shard:
            run = data.narrow(0, shard.offset_in_shard, shard.numel_in_shard)
            runs = [(shard.intra_param_start_idx, run)]
        yield flat, owners, shape, runs


def shape_of(parameter: torch.Tensor) -> torch.Size:
    return torch.Size(getattr(parameter, "ds_shape", parameter.shape))


def _zero3_run(parameter: Any, partition: torch.Tensor) -> list[Run]:
    start = dist.get_rank(parameter.ds_process_group) * parameter.ds_tensor.ds_numel
    return [(start, partition.detach()[: max(parameter.ds_numel - start, 0)])]


def copies_of(parameter: Any) -> list[Run]:
    """What the next forward pass gathers the parameter from."""
    return _zero3_run(parameter, parameter.ds_tensor) if hasattr(parameter, "ds_tensor") else []


class Masters:
    """Finds the runs of a parameter that this rank's optimizer updates in its stead."""

    @functools.cached_property
    def _megatron_optimizers(self) -> list[Any]:
        kind = sys.modules["megatron.core.optimizer.distrib_optimizer"].DistributedOptimizer
        return [one for one in gc.get_objects() if issubclass(type(one), kind)]

    def of(self, parameter: Any) -> list[Run] | None:
        """None if the framework keeps no copy."""
        if hasattr(parameter, "ds_tensor"):
            optimizer = getattr(parameter, "_z3_optimizer", None)
            if optimizer is None or not parameter.requires_grad:
                return copies_of(parameter)
            group, start, count = optimizer.grad_position[optimizer.get_param_id(parameter)]
            flat = optimizer.fp32_partitioned_groups_flat[group]
            return _zero3_run(parameter, flat[start : start + count])
        if hasattr(parameter, "_hp_mapping"):
            if (mapping := parameter._hp_mapping) is None:
                return []
            return [(int(mapping.lp_fragment_address.start), mapping.hp_fragment.detach())]
        if (main := getattr(parameter, "main_param", None)) is None:
            return None
        if main.numel() == parameter.numel():
            return [(0, main.detach().view(-1))]
        for optimizer in self._megatron_optimizers:
            if parameter in getattr(optimizer, "model_param_gbuf_map", ()):
                start = optimizer._get_model_param_range_map(parameter)["param"].start
                return [(start, main.detach())]
        return None


def tensor_parallel_group(parameter: torch.Tensor | None) -> Any:
    """Only for one of Megatron's shards."""
    state = sys.modules.get("megatron.core.parallel_state")
    if state is None or not getattr(parameter, "tensor_model_parallel", False):
        return None
    return state.get_tensor_model_parallel_group(check_initialized=False)


def data_parallel_share() -> tuple[int, int] | None:
    """Which of how many parts of a batch this rank takes, if it is Megatron's to say."""
    state = sys.modules.get("megatron.core.parallel_state")
    if state is None or not state.model_parallel_is_initialized():
        return None
    return state.get_data_parallel_rank(), state.get_data_parallel_world_size()


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name, None)
    if original is not None and not hasattr(original, "is_recorded"):

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            return around(original, *arguments, **keywords)

        vars(wrapper)["is_recorded"] = True
        setattr(owner, name, wrapper)


def watch_clipping(on_clip: OnClip) -> None:
    """Of PyTorch, and of the frameworks that have been imported so far."""

    def by_norm(
        clip: Any, parameters: Any, max_norm: Any, total_norm: Any, *more: Any, **keywords: Any
    ) -> Any:
        parameters = [parameters] if torch.is_tensor(parameters) else list(parameters)
        on_clip(parameters)(total_norm)
        return clip(parameters, max_norm, total_norm, *more, **keywords)

    def of_fsdp(clip: Any, unit: Any, *arguments: Any, **keywords: Any) -> Any:
        note_norm = on_clip(list(unit.parameters()))
        note_norm(norm := clip(unit, *arguments, **keywords))
        return norm

    def of_zero(clip: Any, zero: Any, which: Any, total_norm: Any) -> Any:
        flats = getattr(zero, "fp32_partitioned_groups_flat", None)
        flats = flats or getattr(zero, "single_partition_of_fp32_groups", [])
        on_clip(flats if zero.loss_scale == 1 else [])(total_norm / zero.loss_scale)
        return clip(zero, which, total_norm)

    for module, owner, name, around in (
        ("torch.nn.utils.clip_grad", "", "_clip_grads_with_norm_", by_norm),
        ("torch.nn.utils", "", "clip_grads_with_norm_", by_norm),
        ("torch.distributed.fsdp", "FullyShardedDataParallel", "clip_grad_norm_", of_fsdp),
        ("megatron.core.optimizer.optimizer", "", "clip_grad_by_total_norm_fp32", by_norm),
        (
            "deepspeed.runtime.zero.stage_1_and_2",
            "DeepSpeedZeroOptimizer",
            "unscale_and_clip_grads",
            of_zero,
        ),
        (
            "deepspeed.runtime.zero.stage3",
            "DeepSpeedZeroOptimizer_Stage3",
            "unscale_and_clip_grads",
            of_zero,
        ),
    ):
        if loaded := sys.modules.get(module):
            _wrap(getattr(loaded, owner, None) if owner else loaded, name, around)


def watch_loss_scalers(on_update: Callable[[], None]) -> None:
    """They update their scale in every step, also in one that they keep from the optimizer."""

    def update(original: Any, scaler: Any, *arguments: Any, **keywords: Any) -> Any:
        if getattr(scaler, "is_enabled", lambda: True)():
            on_update()
        return original(scaler, *arguments, **keywords)

    for module, owner, name in (
        ("torch.amp", "GradScaler", "update"),
        ("torch.distributed.fsdp.sharded_grad_scaler", "ShardedGradScaler", "update"),
        ("megatron.core.optimizer.grad_scaler", "DynamicGradScaler", "update"),
        ("deepspeed.runtime.fp16.loss_scaler", "DynamicLossScaler", "update_scale"),
    ):
        _wrap(getattr(sys.modules.get(module), owner, None), name, update)
