"""Sees each batch on its way to the model, so that it can be recorded or replaced.

A DataLoader shows the whole of one. Without any, the model's inputs and the targets of PyTorch's
loss functions stand in for it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from heddle import _torch_internals
from heddle._record import tensors

LOSSES = ["cross_entropy", "nll_loss", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"]
LOSSES += ["binary_cross_entropy", "binary_cross_entropy_with_logits"]

Batch = dict[str, torch.Tensor]
# Is given the name of a source and its next batch. Returns the tensors to use instead.
OnBatch = Callable[[str, Batch], Batch]


class Batches:
    def __init__(self, on_batch: OnBatch) -> None:
        self._on_batch = on_batch
        self._loaders: dict[int, str] = {}
        self.has_seen_inputs = False  # In the current call of a model.

    def of_inputs(self, given: Any) -> Any:
        """What a stage of a pipeline gets from the one before is no batch."""
        found = [one for _, one in tensors.tensors_in(given)]
        if self._loaders or any(one.requires_grad for one in found):
            return given
        self.has_seen_inputs = bool(found)
        return self._pass_on("inputs", given)

    def watch(self) -> None:
        fetch = _torch_internals.NEXT_BATCH.get()

        @functools.wraps(fetch)
        def fetch_watched(iterator: Any) -> Any:
            dataset = id(_torch_internals.dataset_of(iterator))
            source = self._loaders.setdefault(dataset, f"loader {len(self._loaders) + 1}")
            return self._pass_on(source, fetch(iterator))

        _torch_internals.NEXT_BATCH.replace(fetch_watched)
        for name in LOSSES:
            setattr(nn.functional, name, self._with_targets(getattr(nn.functional, name)))

    def _with_targets(self, loss: Any) -> Any:
        is_inside = False  # A torch function mode calls it again.

        @functools.wraps(loss)
        def call(input: Any, target: Any, *arguments: Any, **keywords: Any) -> Any:
            nonlocal is_inside
            if torch.compiler.is_dynamo_compiling() or is_inside or self._loaders:
                return loss(input, target, *arguments, **keywords)
            if not self.has_seen_inputs and not getattr(target, "requires_grad", True):
                target = self._pass_on("targets", target)
            is_inside = True
            try:
                return loss(input, target, *arguments, **keywords)
            finally:
                is_inside = False

        return call

    @_torch_internals.opaque_to_compiler
    def _pass_on(self, source: str, value: Any) -> Any:
        with _torch_internals.disable_function_modes():
            found = tensors.tensors_in(value)
            plain = {k: v for k, v in found if type(v) is torch.Tensor and tensors.can_be_saved(v)}
            rows = next((len(one) for one in plain.values() if one.ndim), 0)
            batch = {name: one for name, one in plain.items() if one.ndim and len(one) == rows}
            others = self._on_batch(source, batch) if rows else {}
        return tensors.replaced(value, {id(batch[name]): one for name, one in others.items()})
