"""Follows a job through its passes and steps, and tells the recorders of each."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from torch import nn

from heddle import _models, _torch_internals
from heddle._record import dropout, frameworks
from heddle._record.batches import Batch, Batches
from heddle._record.host import Host
from heddle._record.like import Like
from heddle._record.modules import ModuleRecorder, is_wanted
from heddle._record.names import Names
from heddle._record.parameters import Parameters
from heddle._record.steps import StepRecorder
from heddle._record.writer import Writer
from heddle._torch_internals import opaque_to_compiler

# Batches may take this share of the recording.
MOST_SHARE_OF_BATCHES = 1 / 8
SIZE_REASON = "it has reached its size; see --record-size"


@contextlib.contextmanager
def _aside() -> Iterator[None]:
    """For heddle's own work, which the script's settings must not touch."""
    with _torch_internals.disable_function_modes(), _torch_internals.disable_autocast():
        yield


def _held_by(optimizer: Any) -> list[torch.Tensor]:
    return [one for group in optimizer.param_groups for one in group["params"]]


class Recorder:
    def __init__(self, host: Host, optimizers: weakref.WeakSet[Any], like: Like | None) -> None:
        """`optimizers` are those that the script has made."""
        self._host, self._optimizers, self._like = host, optimizers, like
        self._pid = os.getpid()
        self._writer = Writer(host)
        self._names = Names()
        self._parameters = Parameters(self._names)
        self._modules = ModuleRecorder(self._writer)
        self._steps = StepRecorder(host, self._writer, self._parameters)
        self._open = threading.local()
        self._facts: set[str] = set()
        self._strangers_sought: set[int] = set()
        self._first_model = ""
        self._loose_passes = 0  # Those that no optimizer's step will follow.
        self._batch_bytes = 0
        self._has_ended = self._records_pass = False
        self._modules_stop = ""  # Why modules are no longer recorded.

    def is_on(self) -> bool:
        return not self._has_ended and os.getpid() == self._pid

    @opaque_to_compiler
    def note_fact(self, fact: str) -> None:
        """Something that `diff` must know of the run, as listed in docs/recordings.md."""
        if fact not in self._facts and self.is_on():
            self._facts.add(fact)
            self._writer.note("fact", fact=fact)
            if fact == "dropout":
                self._host.notice("dropout is switched off in a recorded run")

    def end(self, stop: Literal["done", "size", "failure"], reason: str) -> None:
        if not self.is_on():
            return
        if (
            stop != "size"
            and self._steps.has_run_backward
            and (not reason or self._steps.is_over(bool(self._optimizers)))
        ):
            with _aside():
                self._steps.close()
        self._writer.flush()
        self._end_modules_if_full()
        self._has_ended = True
        self._writer.note("end", stop=stop, reason=reason)
        self._writer.flush()
        if reason:
            self._host.notice(f"the recording ends here: {reason}")

    def call(self, module: nn.Module, run: Callable[..., Any], given: Any, batches: Batches) -> Any:
        """`given` holds the arguments and the keywords."""
        calls: list[tuple[str, bool]] = vars(self._open).setdefault("calls", [])
        # Within a backward pass, a call is activation checkpointing's repeat.
        if (calls and not self._records_pass) or _torch_internals.is_in_backward():
            return run(module, *given[0], **given[1])
        given, leave = self._enter(module, given, batches, calls)
        try:
            result = run(module, *given[0], **given[1])
            if leave:
                self._leave(leave, result)
            return result
        finally:
            calls.pop()
            if not calls:
                batches.has_seen_inputs = False
                self._modules.end_pass()

    @opaque_to_compiler
    def _enter(
        self, module: nn.Module, given: Any, batches: Batches, calls: list[tuple[str, bool]]
    ) -> tuple[Any, Callable[[Any], None] | None]:
        """Returns the arguments to use, and what records the result."""
        if not calls and self._begin_pass(module):
            given = batches.of_inputs(given)
        leave = None
        with _torch_internals.disable_function_modes():
            name = self._names.get(module, [name for name, _ in calls if name])
            if name and self._records_pass and is_wanted(name, self._host.patterns):
                depth = sum(is_written for _, is_written in calls)
                leave = self._modules.enter(module, name, depth, given)
        calls.append((name, leave is not None))
        return given, leave

    @opaque_to_compiler
    def _leave(self, leave: Callable[[Any], None], result: Any) -> None:
        with _torch_internals.disable_function_modes():
            leave(result)
        self._host.on_usable()

    def on_batch(self, source: str, batch: Batch) -> Batch:
        if not self.is_on():
            return {}
        others = self._like.next_batch(source, batch) if self._like else {}
        if others:
            self.note_fact(f"like {source}")
        elif self._like and self._like.has_misfit:
            self.note_fact("unlike")
        self._batch_bytes += sum(one.nbytes for one in batch.values())
        if self._batch_bytes < MOST_SHARE_OF_BATCHES * self._host.most_bytes:
            saved = {name: self._writer.save(one) for name, one in (batch | others).items()}
            self._writer.note("batch", source=source, tensors=saved)
        return others

    @opaque_to_compiler
    def on_reduction(self) -> None:
        if self.is_on() and not self._modules_stop:
            self._modules.write("reduction", {})

    @opaque_to_compiler
    def before_backward(self, outputs: Any) -> None:
        with _aside():
            self._close_step_if_over()
            self._steps.begin_backward()
            for output in outputs:
                if torch.is_tensor(output) and output.numel() == 1:
                    self._steps.note_loss(output)

    @opaque_to_compiler
    def after_backward(self) -> None:
        if not self._optimizers:
            with _aside():
                self._steps.keep_gradients()

    @opaque_to_compiler
    def before_zero_grad(self) -> None:
        if self._steps.has_run_backward and not self._steps.has_stepped:
            with _aside():
                self._steps.keep_gradients(will_be_cleared=True)

    def before_update(self, optimizer: Any) -> None:
        with _aside():
            has_strangers = self._find_owners(_held_by(optimizer))
            self._steps.has_run_backward = True
            self._steps.before_update(optimizer.param_groups, has_strangers)

    @opaque_to_compiler
    def _before_clipping(self, held: list[torch.Tensor]) -> Callable[[Any], None]:
        if torch.compiler.is_dynamo_compiling() or not self.is_on():
            return lambda _: None
        with _aside():
            self._find_owners(held)
            self._steps.before_clipping(held)
        return self._steps.note_norm

    @opaque_to_compiler
    def _on_loss_scale(self) -> None:
        if self.is_on() and self._steps.has_run_backward:
            self.note_fact("loss scaler")
            with _aside():
                self._steps.before_update([], has_strangers=False)

    def _find_owners(self, held: list[torch.Tensor]) -> bool:
        """Names models that were never called as modules. Returns whether a tensor is left."""
        strangers = self._parameters.strangers(held)
        if not (unsought := set(map(id, strangers)) - self._strangers_sought):
            return bool(strangers)
        self._strangers_sought |= unsought
        for root in _models.roots():
            if any(id(one) in unsought for one in root.parameters()):
                self._names.add_model(root)
        self._adopt_new_modules()
        self._parameters.place_masters(held)
        if not self._parameters.live():
            self._parameters.add_bare(held)
        return bool(self._parameters.strangers(held))

    def _adopt_new_modules(self) -> None:
        if not (modules := self._names.take_new()):
            return
        frameworks.watch_clipping(self._before_clipping)
        frameworks.watch_loss_scalers(self._on_loss_scale)
        if sum(map(dropout.switch_off_in, modules)):
            self.note_fact("dropout")
        new = self._parameters.add_modules(modules)
        for optimizer in self._optimizers:
            self._parameters.place_masters(_held_by(optimizer))
        if self._like and new and not self._steps.has_run_backward:
            self._like.load_weights(new)
            self.note_fact("like weights")
            for name in self._like.guessed:
                self.note_fact(f"guessed {name}")
        self._steps.write_start(new)

    def _close_step_if_over(self) -> None:
        if self._steps.has_run_backward and self._steps.is_over(bool(self._optimizers)):
            self._steps.close()
            self._modules.begin_step(self._steps.number)
            if self._writer.is_exhausted():
                self.end("size", SIZE_REASON)

    def _begin_pass(self, module: nn.Module) -> bool:
        """Returns whether its inputs are the script's own."""
        with _aside():
            self._close_step_if_over()
            self._names.get(module, [])
            self._adopt_new_modules()
        self._writer.relieve_memory()
        if torch.cuda.is_initialized() and torch.backends.cuda.matmul.fp32_precision == "tf32":
            self.note_fact("tf32")
        self._records_pass = False
        if _torch_internals.is_inferring_shapes():
            return False
        model = next(filter(None, map(self._names.of.get, module.modules())), "")
        self._first_model = self._first_model or model
        is_loose = not (self._optimizers and torch.is_grad_enabled())
        self._loose_passes += is_loose and model == self._first_model
        self._end_modules_if_full()
        is_beyond = is_loose and self._loose_passes > self._host.steps
        if self._steps.number >= self._host.steps or (is_beyond and not self._optimizers):
            self._end_modules("steps", f"--record-steps is {self._host.steps}")
        if not (self._modules_stop or is_beyond):
            self._records_pass = True
            self._modules.begin_pass(model)
        return model == self._first_model

    def _end_modules_if_full(self) -> None:
        if self._writer.is_full:
            self._end_modules("size", SIZE_REASON)

    def _end_modules(self, stop: str, reason: str) -> None:
        # The writer lags behind a GPU, and may find only later that the size had ended them first.
        if self._modules_stop not in (stop, "size"):
            self._modules_stop = stop
            self._writer.note("modules_end", stop=stop, reason=reason)
            self._host.notice(f"from here on the recording has only summaries of steps: {reason}")
