"""Records each optimizer step: its losses, gradients, norm, settings and updates."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch

from heddle import _torch_internals
from heddle._record import summaries, tensors
from heddle._record.host import Host
from heddle._record.modules import is_wanted
from heddle._record.parameters import Holders, Parameter, Parameters, Shard, gradient_of, shards_of
from heddle._record.summaries import ABSENT, UNKNOWN, Scalar
from heddle._record.writer import Place, Writer

SETTINGS = ("lr", "weight_decay", "betas", "eps", "momentum")
# Whole tensors are saved only if they take at most this share of the room that is left.
MOST_SHARE_OF_ROOM = 0.5
# An update is measured against a copy of the weights. An optimizer's first step takes this many
# times their size, and the copy must not push it out of memory.
ROOM_FOR_AN_OPTIMIZER = 4


@dataclasses.dataclass
class Row:
    """What is known of one shard in one step."""

    shard: Shard
    unclipped: Scalar = UNKNOWN
    gradient: list[Scalar] | None = None  # Its summary, once it is what the optimizer gets.
    whole_gradient: Place | None = None
    weight: list[Scalar] | None = None
    before: torch.Tensor | None = None
    group: int = -1  # Among the step's settings, if an optimizer holds it.
    # Where no optimizer steps: the latest gradient, and the weight's version at that time.
    kept: torch.Tensor | None = None
    version: int = 0


def _settings_of(group: dict[str, Any]) -> dict[str, float]:
    found: dict[str, float] = {}
    for key in SETTINGS:
        value = group.get(key)
        if isinstance(value, tuple | list):
            found |= {f"{key}[{index}]": float(one) for index, one in enumerate(value)}
        elif isinstance(value, int | float | torch.Tensor):
            found[key] = float(value)
    return {key: value for key, value in found.items() if abs(value) < float("inf")}


class StepRecorder:
    def __init__(self, host: Host, writer: Writer, parameters: Parameters) -> None:
        self._host, self._writer, self._parameters = host, writer, parameters
        self._table: list[Any] = []
        self.number = 0
        self._reset()

    def _reset(self) -> None:
        self._rows: list[Row] = []
        self._losses: list[Scalar] = []
        self._norms: list[Scalar] = []
        self._settings: list[dict[str, float]] = []
        self._is_whole = self._has_strangers = self._was_cleared = False
        self.has_run_backward = self.has_stepped = False

    def write_start(self, new: list[Parameter]) -> None:
        """The weights as the first forward pass finds them."""
        if shards := [shard for one in new for shard in shards_of(one)]:
            is_whole = self._fit(shards)
            weights = {at: self._save(one, one.value) for at, one in enumerate(shards) if is_whole}
            scalars = [number for one in shards for number in self._summary(one, one.value)]
            self._write("start", shards, scalars, weights=weights)

    def note_loss(self, loss: torch.Tensor) -> None:
        self._losses.append(tensors.local(loss).detach().reshape(()).clone())

    def note_norm(self, norm: Any) -> None:
        """A Partial would need a collective, and the unclipped gradients show the same."""
        if not any(one.is_partial() for one in getattr(norm, "placements", ())):
            own = tensors.local(norm)
            self._norms.append(own.detach().reshape(()).clone() if torch.is_tensor(own) else own)

    def before_clipping(self, held: list[torch.Tensor]) -> None:
        holders = Holders(held)
        for row in self._all_rows():
            found = holders.find(row.shard) if row.unclipped is UNKNOWN else None
            if found and (piece := self._piece(row.shard, found[1])) is not None:
                row.unclipped = summaries.norm(piece, self._host)

    def before_update(self, groups: list[dict[str, Any]], has_strangers: bool) -> None:
        self.has_stepped = True
        self._has_strangers |= has_strangers
        self._keep_weights()
        group_of: dict[int, int] = {}
        for group in groups:
            if (settings := _settings_of(group)) not in self._settings:
                self._settings.append(settings)
            group_of |= dict.fromkeys(map(id, group["params"]), self._settings.index(settings))
        holders = Holders(one for group in groups for one in group["params"])
        for row in self._rows:
            if row.group < 0 and (found := holders.find(row.shard)):
                row.group = group_of[id(found[0])]
                self._note_gradient(row, found[1])
            elif row.group < 0 and row.shard.parameter.masters is None:
                row.kept = gradient_of(row.shard.parameter.tensor())

    def keep_gradients(self, *, will_be_cleared: bool = False) -> None:
        """For a script that updates by itself. It may yet reduce them, so they are read later."""
        self._keep_weights()
        self._was_cleared |= will_be_cleared
        for row in self._rows:
            tensor: Any = row.shard.parameter.tensor()
            if row.shard.parameter.masters is None and (own := gradient_of(tensor)) is not None:
                row.kept = own.clone() if will_be_cleared else own
                row.version = _torch_internals.version_of(tensor)

    def begin_backward(self) -> None:
        self.has_run_backward, self._was_cleared = True, False

    def is_over(self, has_optimizer: bool) -> bool:
        """Otherwise the next pass belongs to the same step."""
        if has_optimizer or self.has_stepped or self._was_cleared:
            return self.has_stepped or not has_optimizer
        kept = ((row, row.shard.parameter.tensor()) for row in self._rows if row.kept is not None)
        return any(
            one is None
            or gradient_of(one) is None
            or _torch_internals.version_of(one) != row.version
            for row, one in kept
        )

    def close(self) -> None:
        scalars: list[Scalar] = []
        gradients = {}
        for index, row in enumerate(self._all_rows()):
            shard, tensor = row.shard, row.shard.parameter.tensor()
            # An optimizer of unknown copies may get other gradients than the model's own.
            if row.gradient is None and not self._has_strangers and shard.parameter.masters is None:
                is_stale = self.has_stepped or self._was_cleared or tensor is None
                latest = None if is_stale else gradient_of(tensor)
                self._note_gradient(row, row.kept if latest is None else latest)
            update: list[Scalar] = [UNKNOWN] * 2
            if row.before is not None:
                # The script may have given the parameter other memory.
                is_own = shard.parameter.masters is None and tensor is not None
                now = tensors.local(tensor).detach() if is_own else shard.value
                if (now.shape, now.device) == (row.before.shape, row.before.device):
                    change = torch.sub(now, row.before, out=row.before)
                    update = self._summary(shard, change)
                row.before = None
            if row.whole_gradient is not None:
                gradients[index] = row.whole_gradient
            unknown: list[Scalar] = [UNKNOWN] * 2
            scalars += [
                *(row.weight or unknown),
                row.unclipped,
                *(row.gradient or unknown),
                *update,
            ]
        if self._rows:
            numbers = {"losses": self._losses, "norms": self._norms}
            self._write(
                "step",
                [row.shard for row in self._rows],
                scalars,
                step=self.number,
                settings=self._settings,
                gradients=gradients,
                **{k: self._writer.save(summaries.stacked(v)) for k, v in numbers.items() if v},
            )
        self.number += 1
        self._reset()

    def _all_rows(self) -> list[Row]:
        if not self._rows:
            self._rows = [Row(shard) for shard in self._parameters.shards()]
            wanted = [row.shard for row in self._rows if self._is_wanted(row.shard)]
            self._is_whole = self.number < self._host.steps and self._fit(wanted)
        return self._rows

    def _keep_weights(self) -> None:
        if not self._all_rows() or self._rows[0].weight is not None:
            return
        values = [row.shard.value for row in self._rows]
        on_gpu = [one for one in values if self._host.is_on_gpu(one)]
        has_room = True
        if on_gpu:
            device = on_gpu[0].device
            free = torch.cuda.get_device_properties(device).total_memory
            free -= torch.cuda.memory_allocated(device)
            has_room = free > (1 + ROOM_FOR_AN_OPTIMIZER) * sum(one.nbytes for one in on_gpu)
        for row, value in zip(self._rows, values, strict=True):
            row.weight = self._summary(row.shard, value)
            is_trained = getattr(row.shard.parameter.tensor(), "requires_grad", False)
            row.before = value.clone() if has_room and is_trained and value.itemsize > 1 else None

    def _is_wanted(self, shard: Shard) -> bool:
        return is_wanted(shard.parameter.names[0][0], self._host.patterns)

    def _fit(self, shards: list[Shard]) -> bool:
        size = sum(shard.value.nbytes for shard in shards)
        return size <= MOST_SHARE_OF_ROOM * self._writer.room()

    def _piece(self, shard: Shard, gradient: Any) -> torch.Tensor | None:
        """Nothing unless it is cut as the parameter is. A DTensor's may still be a partial sum."""
        own = getattr(shard.parameter.tensor(), "placements", None)
        if gradient is None or getattr(gradient, "placements", None) != own:
            return None
        self._host.settle(piece := tensors.local(gradient).detach())
        return piece if piece.shape == shard.value.shape else None

    def _note_gradient(self, row: Row, gradient: Any) -> None:
        piece = self._piece(row.shard, gradient)
        if piece is None:
            row.gradient = [ABSENT if gradient is None else UNKNOWN] * 2
        else:
            row.gradient = self._summary(row.shard, piece)
        if self._is_whole and gradient is not None and self._is_wanted(row.shard):
            is_apart = piece is None
            save = self._writer.save
            row.whole_gradient = save(gradient) if is_apart else self._save(row.shard, piece)

    def _summary(self, shard: Shard, value: torch.Tensor) -> list[Scalar]:
        return summaries.norm_and_sum(value, shard.place.get("offset"), self._host)

    def _save(self, shard: Shard, value: Any) -> Place:
        place = self._writer.save(value)
        place.update(shard.place)
        return place

    def _write(self, event: str, shards: list[Shard], scalars: list[Scalar], **fields: Any) -> None:
        table = [shard.describe() for shard in shards]
        if event == "step":
            for entry, row in zip(table, self._rows, strict=True):
                entry["group"] = row.group
        if table != self._table:
            fields["parameters"] = self._table = table
        summary = summaries.stacked(scalars).view(len(shards), -1)
        self._writer.note(event, summary=self._writer.save(summary), **fields)
        self._host.on_usable()
