"""The model's parameters, and the boxes of them that this rank holds."""

from __future__ import annotations

import bisect
import dataclasses
import math
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from heddle import _torch_internals
from heddle._record import frameworks, tensors
from heddle._record.frameworks import Run
from heddle._record.names import Names
from heddle._record.store import DTYPES

# A script's own master weights are looked for by their values, in models of up to this size.
MOST_ELEMENTS_SEARCHED = 1 << 27
MOST_CANDIDATES = 64


@dataclasses.dataclass(eq=False)
class Parameter:
    names: list[tuple[str, str]]  # The module and key of each use; a tied one has several.
    tensor: weakref.ref[torch.Tensor]
    shape: torch.Size
    place: dict[str, Any]  # That of a DTensor.
    # The runs that an optimizer updates on this rank, unless it updates the tensor itself.
    masters: list[Run] | None = None


@dataclasses.dataclass(eq=False)
class Shard:
    parameter: Parameter
    value: torch.Tensor
    place: dict[str, Any]

    def describe(self) -> dict[str, Any]:
        form = {"dtype": DTYPES.get(self.value.dtype, "BF16"), "shape": list(self.value.shape)}
        return {"names": self.parameter.names, **form, **self.place}


def boxes_of(shape: Any, start: int, end: int) -> Iterator[tuple[list[int], list[int]]]:
    """Cuts a run of a flattened tensor into offsets and sizes: a row's tail, whole rows, a head."""
    if start >= end:
        return
    if not shape:
        yield [], []
        return
    width = math.prod(shape[1:])
    while start < end:
        row, within = divmod(start, width)
        if within == 0 and (rows := (end - start) // width):
            yield [row] + [0] * (len(shape) - 1), [rows, *shape[1:]]
            start += rows * width
        else:
            stop = min(end - row * width, width)
            for offset, sizes in boxes_of(shape[1:], within, stop):
                yield [row, *offset], [1, *sizes]
            start = row * width + stop


def shards_of(parameter: Parameter) -> Iterator[Shard]:
    if parameter.masters is None:
        yield Shard(parameter, tensors.local(parameter.tensor()).detach(), parameter.place)
    for start, run in parameter.masters or ():
        used = 0
        for offset, sizes in boxes_of(parameter.shape, start, start + run.numel()):
            place = {"whole": list(parameter.shape), "offset": offset, "partial": ""}
            yield Shard(parameter, run[used : used + math.prod(sizes)].view(sizes), place)
            used += math.prod(sizes)


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, nn.Parameter) and tensor.is_contiguous()


class Holders:
    """The tensors that an optimizer or a clipping function is given, by identity and by address."""

    def __init__(self, held: Iterable[torch.Tensor]) -> None:
        self._by_id = {id(one): one for one in held}
        plain = (one for one in self._by_id.values() if _is_plain(one) and one.numel())
        self._flat = sorted(plain, key=torch.Tensor.data_ptr)
        self._starts = [one.data_ptr() for one in self._flat]

    def find(self, shard: Shard) -> tuple[torch.Tensor, Any] | None:
        """The tensor that holds a shard, and the shard's gradient or None."""
        tensor, value = shard.parameter.tensor(), shard.value
        if shard.parameter.masters is None and id(tensor) in self._by_id:
            return self._by_id[id(tensor)], gradient_of(tensor)
        at = bisect.bisect_right(self._starts, value.data_ptr()) - 1
        if at < 0 or not value.is_contiguous():
            return None
        holder = self._flat[at]
        first = (value.data_ptr() - self._starts[at]) // value.itemsize
        if holder.dtype != value.dtype or first + value.numel() > holder.numel():
            return None
        if (flat := gradient_of(holder)) is None:
            return holder, None
        return holder, flat.reshape(-1)[first : first + value.numel()].view(value.shape)


def gradient_of(tensor: Any) -> Any:
    """Megatron keeps its own beside `.grad`."""
    own = tensor.grad if tensor.is_leaf else None
    for name in ("decoupled_grad", "main_grad"):
        own = getattr(tensor, name, None) if own is None else own
    return own.to_dense() if own is not None and own.is_sparse else own


class Parameters:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._all: dict[Any, Parameter] = {}
        self._placed: set[int] = set()  # The optimizers' tensors that have been looked at.

    def live(self) -> list[Parameter]:
        self._all = {key: one for key, one in self._all.items() if one.tensor() is not None}
        return list(self._all.values())

    def shards(self) -> list[Shard]:
        return [shard for one in self.live() for shard in shards_of(one)]

    def add_modules(self, modules: list[nn.Module]) -> list[Parameter]:
        """Before their first call, while FSDP shows its shards. Returns the new parameters."""
        old, masters = set(self.live()), frameworks.Masters()
        for module in modules:
            for flat, owners, shape, runs in frameworks.flattened_parameters(module):
                names = [(self._names.of[owner], key) for owner, key in owners]
                self._all[names[0]] = Parameter(names, weakref.ref(flat), shape, {}, runs)
            for key, tensor in _torch_internals.parameters_of(module).items():
                if (
                    tensor is None
                    or nn.parameter.is_lazy(tensor)
                    or frameworks.is_flattened(tensor)
                ):
                    continue
                if not tensors.can_be_saved(tensor) or not tensor.is_floating_point():
                    continue
                if id(tensor) not in self._all:
                    self._add(tensor).masters = masters.of(tensor)
                self._all[id(tensor)].names.append((self._names.of[module], key))
        return [one for one in self._all.values() if one not in old]

    def add_bare(self, held: list[torch.Tensor]) -> None:
        """For a model that is no module."""
        for index, tensor in enumerate(filter(tensors.can_be_saved, held)):
            self._add(tensor).names.append(("(optimizer)", str(index)))

    def strangers(self, held: list[torch.Tensor]) -> list[torch.Tensor]:
        """Those of an optimizer's tensors that hold no known shard."""
        unknown = [one for one in held if id(one) not in self._all]
        if unknown:
            holders = Holders(unknown)
            found = {id(pair[0]) for pair in map(holders.find, self.shards()) if pair}
            unknown = [one for one in unknown if id(one) not in found]
        return [one for one in unknown if tensors.local(one).numel()]

    def place_masters(self, held: list[torch.Tensor]) -> None:
        """Finds the runs of parameters that an optimizer's other tensors view or copy."""
        new = [
            one for one in self.strangers(held) if id(one) not in self._placed and _is_plain(one)
        ]
        self._placed.update(map(id, new))
        held_ids = set(map(id, held))
        free = [
            (one, tensor.detach())
            for one in (self.live() if new else ())
            if _is_plain(tensor := one.tensor()) and tensor is not None
            if one.masters is None and id(tensor) not in held_ids
        ]
        for master in new:
            flat = master.detach().view(-1)
            if not _place_by_address(flat, free):
                _place_by_values(flat, free)

    def _add(self, tensor: torch.Tensor) -> Parameter:
        self._all[id(tensor)] = Parameter(
            [], weakref.ref(tensor), frameworks.shape_of(tensor), tensors.placement_of(tensor)
        )
        return self._all[id(tensor)]


def _claim(parameter: Parameter, count: int, flat: torch.Tensor, lead: int) -> bool:
    """`flat` begins `lead` elements after the parameter does, which has `count`."""
    start, end = max(lead, 0), min(lead + flat.numel(), count)
    if start < end:
        parameter.masters = [*(parameter.masters or ()), (start, flat[start - lead : end - lead])]
    return start < end


def _place_by_address(flat: torch.Tensor, free: list[tuple[Parameter, torch.Tensor]]) -> bool:
    claims = [
        _claim(one, own.numel(), flat, (flat.data_ptr() - own.data_ptr()) // flat.itemsize)
        for one, own in free
        if own.dtype == flat.dtype
    ]
    return any(claims)


def _place_by_values(flat: torch.Tensor, free: list[tuple[Parameter, torch.Tensor]]) -> None:
    """Only if exactly one run of the parameters, laid end to end, has its values."""
    if not 0 < sum(own.numel() for _, own in free) <= MOST_ELEMENTS_SEARCHED:
        return
    joined = torch.cat([own.view(-1) for _, own in free]).cpu()
    wanted = flat.to("cpu", joined.dtype)
    anchor = int(wanted.abs().where(wanted != 1, 0).argmax())  # Ones and zeros are everywhere.
    starts = (joined == wanted[anchor]).nonzero().flatten()[:MOST_CANDIDATES] - anchor

    def fits(start: int) -> bool:
        run = joined[start : start + len(wanted)]
        return start >= 0 and run.equal(wanted[: len(run)]) and not wanted[len(run) :].any()

    if len(found := list(filter(fits, starts.tolist()))) == 1:
        lead = found[0]
        for parameter, own in free:
            _claim(parameter, own.numel(), flat, lead)
            lead -= own.numel()
