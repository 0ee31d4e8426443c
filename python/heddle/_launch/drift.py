"""`--check drift`: replicas of a parameter that differ after an optimizer's step.

DTensor and DDP say who holds replicas. Other parameters are taken to be replicas if they were equal
before the first step, or if a reduction gave them equal gradients in it.
"""

from __future__ import annotations

import collections
import dataclasses
import fnmatch
import re
import weakref
from typing import Any

from torch import nn
from torch.optim import optimizer as optimizers

from heddle._launch.first_step import FirstStep
from heddle._launch.held import Held, fingerprint, held_by, is_constant, topic_of
from heddle._launch.rank import Rank

# A model's last layer, which may share its weight with the embedding on another stage.
_HEAD = re.compile(r"head|output|embed|proj|decoder|logits")


@dataclasses.dataclass
class ReplicaSet:
    topic: str
    ranks: int
    reason: str = ""


def _equal_start(rank: Rank, held: Held) -> str:
    evidence = [held.parameter]
    if is_constant(held.parameter):
        # Shards of a zero bias start equal too, so it goes with the weight beside it.
        siblings = held.module.parameters(recurse=False) if held.module is not None else ()
        evidence = [one for one in siblings if not is_constant(one)]
        # So do the norms of different pipeline stages.
        is_norm = "norm" in type(held.module).__name__.lower()
        if not evidence and (rank.has_sent_messages or not is_norm):
            return ""
    return " ".join(map(fingerprint, evidence or [held.parameter]))


def _may_be_tied(rank: Rank, held: Held) -> bool:
    is_at_an_end = isinstance(held.module, nn.Embedding) or _HEAD.search(held.name)
    is_inner = re.search(r"\.\d+\.", held.name)
    is_matrix = held.parameter.ndim == 2 and not is_constant(held.parameter)
    return rank.has_sent_messages and bool(is_at_an_end) and not is_inner and is_matrix


def _replica_sets(rank: Rank, held: Held, first_step: FirstStep) -> list[ReplicaSet]:
    groups = [held.ddp_group] if held.ddp_group is not None else []
    groups += held.groups_where("is_replicate")
    found = [ReplicaSet(f"{held.name} {topic_of(one)}", one.size()) for one in groups]
    if hasattr(held.parameter, "placements"):
        return found
    if gradient := first_step.reduced_gradient(held.parameter):
        found.append(ReplicaSet(gradient, rank.ranks, ", though their reduced gradients are equal"))
    if getattr(held.parameter, "tensor_model_parallel", False):
        return found
    if start := _equal_start(rank, held):
        found.append(ReplicaSet(f"{held.name} {start}", rank.ranks))
    if start and _may_be_tied(rank, held):
        found.append(ReplicaSet(start, rank.ranks, ", though they start equal, as tied weights do"))
    return found


def watch(rank: Rank, sharded: list[str], first_step: FirstStep) -> None:
    watched: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
    steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def before(optimizer: Any, *_: Any) -> None:
        if optimizer in watched:
            return
        pairs = [
            (held, replicas)
            for held in held_by(optimizer)
            if not any(fnmatch.fnmatchcase(held.name, pattern) for pattern in sharded)
            for replicas in _replica_sets(rank, held, first_step)
        ]
        # Two parameters of one rank with the same mark could be taken for each other's replicas.
        counts = collections.Counter(replicas.topic for _, replicas in pairs)
        watched[optimizer] = [pair for pair in pairs if counts[pair[1].topic] == 1]

    def after(optimizer: Any, *_: Any) -> None:
        step = steps[optimizer] = steps.get(optimizer, 0) + 1
        values: dict[str, str] = {}
        for held, replicas in watched[optimizer]:
            value = values[held.name] = values.get(held.name) or fingerprint(held.parameter)
            rank.report_value(
                f"{type(optimizer).__name__} {replicas.topic}",
                replicas.ranks,
                "drift",
                f"the replicas of {held.name} differ after step {step}{replicas.reason}",
                value,
            )

    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)
