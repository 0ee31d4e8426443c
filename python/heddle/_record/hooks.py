"""Puts the recorder into PyTorch. It is made at the first sign of a model or a batch."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import optimizer as optimizers

from heddle import _torch_internals
from heddle._record import dropout
from heddle._record.batches import Batch, Batches
from heddle._record.host import Host
from heddle._record.like import Like
from heddle._record.recorder import Recorder


class Hooks:
    def __init__(self, open_host: Callable[[], tuple[Host, Like | None] | None]) -> None:
        """`open_host` gives nothing in a process that is not to record, or not yet."""
        self._open_host = open_host
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._batches = Batches(self._on_batch)
        self.recorder: Recorder | None = None

    @_torch_internals.opaque_to_compiler
    def active(self) -> Recorder | None:
        if self.recorder is None and (opened := self._open_host()):
            self.recorder = Recorder(opened[0], self._optimizers, opened[1])
        return self.recorder if self.recorder and self.recorder.is_on() else None

    def install(self) -> None:
        self._watch_modules()
        self._watch_backward()
        self._watch_optimizers()
        self._batches.watch()
        dropout.switch_off_functions(self._on_dropout)
        _torch_internals.hide_from_compiler.cache_clear()
        _torch_internals.hide_from_compiler()

    def _on_batch(self, source: str, batch: Batch) -> Batch:
        recorder = None if torch.utils.data.get_worker_info() else self.active()
        return recorder.on_batch(source, batch) if recorder else {}

    def _on_dropout(self) -> None:
        if recorder := self.active():
            recorder.note_fact("dropout")

    def _watch_modules(self) -> None:
        call_module = _torch_internals.CALL_MODULE.get()

        # Hooks would not do: the global ones run inside a module's own, where DTensor reduces.
        @functools.wraps(call_module)
        def call(module: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling() or torch.utils.data.get_worker_info():
                return call_module(module, *arguments, **keywords)
            if not (recorder := self.active()):
                return call_module(module, *arguments, **keywords)
            return recorder.call(module, call_module, (arguments, keywords), self._batches)

        _torch_internals.CALL_MODULE.replace(call)

    def _watch_backward(self) -> None:
        run_backward = _torch_internals.RUN_BACKWARD.get()

        @functools.wraps(run_backward)
        def backward(outputs: Any, *arguments: Any, **keywords: Any) -> Any:
            is_own = keywords.get("accumulate_grad") and not _torch_internals.is_in_backward()
            if (
                not is_own
                or torch.compiler.is_compiling()
                or _torch_internals.is_inferring_shapes()
            ):
                return run_backward(outputs, *arguments, **keywords)
            if recorder := self.active():
                recorder.before_backward(outputs)
            result = run_backward(outputs, *arguments, **keywords)
            if recorder:
                recorder.after_backward()
            return result

        _torch_internals.RUN_BACKWARD.replace(backward)

    def _watch_optimizers(self) -> None:
        def first(owner: Any, name: str, action: Callable[[Any], None]) -> None:
            original = getattr(owner, name)

            @functools.wraps(original)
            def run(one: Any, /, *arguments: Any, **keywords: Any) -> Any:
                if not torch.compiler.is_dynamo_compiling():
                    action(one)
                return original(one, *arguments, **keywords)

            setattr(owner, name, run)

        def before_zero_grad(_: Any) -> None:
            if self.recorder and self.recorder.is_on():
                self.recorder.before_zero_grad()

        first(optimizers.Optimizer, "__init__", self._optimizers.add)
        first(optimizers.Optimizer, "zero_grad", before_zero_grad)
        first(nn.Module, "zero_grad", before_zero_grad)
        before_step = _torch_internals.never_compiled(lambda *given: self._before_step(*given))
        optimizers.register_optimizer_step_pre_hook(before_step)

    def _before_step(self, optimizer: Any, arguments: Any, keywords: Any) -> Any:
        if not (recorder := self.active()):
            return None
        closure = keywords.get("closure", arguments[1] if len(arguments) > 1 else None)
        if not callable(closure):
            return recorder.before_update(optimizer)

        # Lightning runs the forward and backward passes in it.
        def closure_recorded() -> Any:
            loss = closure()
            recorder.before_update(optimizer)
            return loss

        if "closure" in keywords:
            return arguments, keywords | {"closure": closure_recorded}
        return (arguments[0], closure_recorded, *arguments[2:]), keywords
