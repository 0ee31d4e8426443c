"""`--record`: what every module takes and gives, and the gradients."""

from __future__ import annotations

import collections
import dataclasses
import fnmatch
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import torch
from torch import nn
from torch.optim import optimizer as optimizers

from heddle import _torch_internals
from heddle._backend import calls, joining
from heddle._launch import fingerprints, models
from heddle._launch.rank import Rank
from heddle._launch.store import Store, StoreFull

MOST_DIMS = 8
# How far into nested lists, dicts and dataclasses the tensors of a call are looked for.
MOST_NESTING = 4


def tensors_in(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    items: Any = ()
    if isinstance(value, torch.Tensor):
        yield name or "0", value
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, tuple | list):
        items = enumerate(value)
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    for key, item in items if depth < MOST_NESTING else ():
        if item is not None:
            yield from tensors_in(item, f"{name}.{key}" if name else str(key), depth + 1)


def placement_of(tensor: Any) -> dict[str, Any]:
    """What a DTensor says of its piece. Where that is no box, `diff` infers it."""
    from torch.distributed.tensor import Shard  # Not at the top, because it is slow to import.

    placements, coordinate = tensor.placements, tensor.device_mesh.get_coordinate()
    ops = {one.reduce_op for one in placements if one.is_partial()}
    is_box = all(type(one) is Shard or one.is_replicate() or one.is_partial() for one in placements)
    if not is_box or coordinate is None or len(ops) > 1 or not ops <= {"sum", "avg", "max", "min"}:
        return {}
    repeats = any(one.is_replicate() and at for one, at in zip(placements, coordinate, strict=True))
    return {
        "whole": list(tensor.shape),
        "offset": _torch_internals.shard_offset(tensor),
        "partial": "".join(ops),
        "repeat": bool(ops) and repeats,
    }


def local(tensor: Any) -> Any:
    return _torch_internals.awaited(_torch_internals.local_tensor(tensor))


class Recorder:
    def __init__(
        self, rank: Rank, folder: str, steps: int, patterns: list[str], most_bytes: int
    ) -> None:
        self._rank, self._most_steps, self._patterns = rank, steps, patterns
        self._store = Store(folder, rank.rank, most_bytes)
        self._is_on, self._is_usable = True, False
        self._lock = threading.RLock()
        self._names: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()
        self._models = 0
        self._first: str | None = None
        self._step = -1
        self._calls: collections.Counter[str] = collections.Counter()
        self._open = threading.local()
        self._weights_written: set[str] = set()
        self._uses: dict[Any, list[Any]] = {}
        self._gradients: list[tuple[str, dict[str, Any]]] = []

    def end(self, stop: Literal["done", "steps", "size", "failure"], reason: str) -> None:
        if self._is_on:
            self._is_on = False
            self._uses, self._gradients = {}, []
            self._store.note(event="end", stop=stop, reason=reason)
            if reason and self._rank.is_first_to_report("recording ends"):
                self._rank.send("notice", f"the recording ends here: {reason}")

    def _write(self, tensors: dict[str, dict[str, Any]], **fields: Any) -> None:
        with self._lock:
            try:
                if self._is_on:
                    saved = {kind: self._save(named) for kind, named in tensors.items() if named}
                    self._store.note(**fields, **saved, step=self._step)
            except StoreFull:
                self.end("size", "it has reached its size; see --record-size")
            except OSError as error:
                self._is_on = False
                self._rank.send("notice", f"rank {self._rank.rank} cannot record: {error}")

    def _save(self, named: dict[str, Any]) -> dict[str, Any]:
        saved = {}
        for name, tensor in named.items():
            piece = tensor if type(tensor) is torch.Tensor else local(tensor)
            if (
                piece.layout is not torch.strided
                or piece.ndim >= MOST_DIMS
                or not fingerprints.holds_values(piece)
            ):
                continue
            if joining.pending and joining.pending.works:
                joining.pending.drain(
                    functools.partial(lambda spans, w: w.overlaps(spans), [calls.span(piece)])
                )
            saved[name] = self._store.save(piece)
            if hasattr(tensor, "placements"):
                saved[name] = saved[name] | placement_of(tensor)
        return saved

    def _name_tree(self, module: nn.Module, name: str, prefix: str) -> None:
        children = _torch_internals.children_of(module)
        wrapped = [key for key in _torch_internals.WRAPPED_MODULE_KEYS if key in children]
        if isinstance(module, nn.parallel.DistributedDataParallel):
            wrapped = ["module"]
        self._names[module] = "" if wrapped else name
        for key, child in children.items():
            if child is not None and child not in self._names:
                if key in wrapped:
                    self._name_tree(child, name, prefix)
                else:
                    self._name_tree(child, prefix + key, f"{prefix}{key}.")

    def _name(self, module: nn.Module, around: list[str]) -> str:
        """Empty for a wrapper. The first model's parts need no prefix; later ones' do."""
        if module not in self._names:
            if around:
                name = f"{around[-1]}.{type(module).__name__}"
                self._name_tree(module, name, name + ".")
            else:
                is_its_root = lambda root: any(one is module for one in root.modules())  # noqa: E731
                root = next(filter(is_its_root, models.roots()), module)
                # A model that is wrapped after its first call keeps its names.
                if not any(one in self._names for one in root.modules()):
                    self._models += 1
                name = "(model)" if self._models == 1 else f"(model {self._models})"
                self._name_tree(root, name, "" if self._models == 1 else name + ".")
                self._names.setdefault(module, type(module).__name__)
        return self._names[module]

    def _is_wanted(self, name: str) -> bool:
        return not self._patterns or any(fnmatch.fnmatchcase(name, one) for one in self._patterns)

    def _sketch_weights(self, module: nn.Module, name: str) -> dict[str, torch.Tensor]:
        """Whole matrices would outweigh all else. These two can be joined as the matrix is."""
        sketches: dict[str, torch.Tensor] = {}
        if name not in self._weights_written:
            self._weights_written.add(name)
            for key, parameter in (
                *_torch_internals.parameters_of(module).items(),
                *_torch_internals.buffers_of(module).items(),
            ):
                weight = local(parameter)
                if (
                    weight is None
                    or not fingerprints.holds_values(weight)
                    or not weight.untyped_storage().size()
                ):
                    continue
                weight = weight.detach()
                if weight.ndim < 2:
                    sketches[key] = weight
                elif weight.numel() and weight.is_floating_point() and weight.itemsize > 1:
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
                tensor.register_hook(
                    functools.partial(self._on_gradient, self._uses[node], self._step)
                )
            self._uses[node].append((name, call, side, key))

    def _on_gradient(self, uses: list[Any], step: int, gradient: torch.Tensor | None) -> None:
        if gradient is not None and step == self._step:
            with _torch_internals.disable_function_modes():
                self._write({"tensors": {"gradient": gradient}}, event="gradient", uses=uses)

    def _begin_step(self) -> None:
        # Gradients that are still being accumulated are not yet what the script means them to be.
        if any(
            p.grad is None or _torch_internals.version_of(p) != version
            for _, named in self._gradients
            for p, _, version in named.values()
        ):
            self.write_gradients()
        if self._step + 1 == self._most_steps:
            self.end("steps", f"it has its {self._most_steps} steps; see --record-steps")
        self._step += 1
        self._uses = {}

    def call(
        self, module: nn.Module, run: Callable[..., Any], arguments: Any, keywords: Any
    ) -> Any:
        # Within a backward pass, a call is activation checkpointing's repeat.
        if not self._is_on or _torch_internals.is_in_backward() or os.getpid() != self._rank.pid:
            return run(module, *arguments, **keywords)
        stack, written = vars(self._open).setdefault("names", ([], []))
        with _torch_internals.disable_function_modes():
            name = self._names.get(module) or self._name(module, stack)
            if name and not stack:
                self._first = self._first or name
                if name == self._first:
                    self._begin_step()
            is_wanted = bool(name) and self._is_on and self._is_wanted(name)
            if is_wanted:
                call = self._calls[name]
                self._calls[name] += 1
                inputs = dict(tensors_in(arguments)) | dict(tensors_in(keywords))
                fields = {"class": type(module).__name__, "depth": len(written)}
                if not written and torch.cuda.is_initialized():
                    fields["tf32"] = torch.get_float32_matmul_precision() != "highest"
                saved = {"tensors": inputs, "weights": self._sketch_weights(module, name)}
                self._write(saved, event="enter", module=name, call=call, **fields)
                self._follow(inputs, name, call, "input")
        if name:
            stack.append(name)
        if is_wanted:
            written.append(name)
        try:
            result = run(module, *arguments, **keywords)
        finally:
            if name:
                stack.pop()
            if is_wanted:
                written.pop()
        if is_wanted:
            with _torch_internals.disable_function_modes():
                outputs = dict(tensors_in(result))
                self._write(
                    {"tensors": outputs},
                    event="exit",
                    module=name,
                    call=call,
                    **{"class": fields["class"]},
                )
                self._follow(outputs, name, call, "output")
            if self._is_on and not self._is_usable:
                self._is_usable = True
                self._rank.send("recorded")
        return result

    def note_reduction(self) -> None:
        self._write({}, event="reduction")

    def hold_gradients(self) -> None:
        """The script may yet reduce them, so they are written only when it uses or drops them."""
        if not self._is_on:
            return
        self._gradients = []
        for module, name in reversed(list(self._names.items())):
            named = {
                key: (p, p.grad, _torch_internals.version_of(p))
                for key, p in _torch_internals.parameters_of(module).items()
                if p is not None and p.grad is not None
            }
            if named and name and self._is_wanted(name):
                self._gradients.append((name, named))

    def write_gradients(self) -> None:
        held, self._gradients = self._gradients, []
        with _torch_internals.disable_function_modes():
            for name, named in held:
                latest = {
                    key: old if p.grad is None else p.grad for key, (p, old, _) in named.items()
                }
                self._write({"tensors": latest}, event="parameter_gradients", module=name)
        if held:
            self._weights_written.clear()


def watch(rank: Rank, folder: str, steps: int, patterns: list[str], most_bytes: int) -> None:
    recorder = Recorder(rank, folder, steps, patterns, most_bytes)
    call_module = _torch_internals.CALL_MODULE.get()
    backward = _torch_internals.RUN_BACKWARD.get()

    # Hooks would not do: the global ones run inside a module's own, which is where DTensor reduces.
    @functools.wraps(call_module)
    def call_recorded(self: nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        return recorder.call(self, call_module, arguments, keywords)

    @functools.wraps(backward)
    def backward_recorded(*arguments: Any, **keywords: Any) -> Any:
        result = backward(*arguments, **keywords)
        recorder.hold_gradients()
        return result

    def after_writing_gradients(clear: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(clear)
        def run(*arguments: Any, **keywords: Any) -> None:
            recorder.write_gradients()
            clear(*arguments, **keywords)

        return run

    def finish() -> None:
        recorder.write_gradients()
        recorder.end("failure" if rank.failure else "done", rank.failure)

    _torch_internals.CALL_MODULE.replace(call_recorded)
    _torch_internals.RUN_BACKWARD.replace(backward_recorded)
    for owner in (nn.Module, torch.optim.Optimizer):
        owner.zero_grad = after_writing_gradients(owner.zero_grad)
    optimizers.register_optimizer_step_pre_hook(lambda *_: recorder.write_gradients())
    rank.on_reduction = recorder.note_reduction
    rank.at_end.append(finish)
