"""`--record` and `--like`: the launcher's rank as the recorder's host."""

from __future__ import annotations

import functools
import os

import torch

from heddle._backend import calls, joining, rules
from heddle._launch.link import Link
from heddle._launch.rank import Rank
from heddle._launch.settings import Settings
from heddle._record.hooks import Hooks
from heddle._record.host import Host
from heddle._record.like import Like


def _settle(tensor: torch.Tensor) -> None:
    if joining.pending and joining.pending.works:
        spans = [calls.span(tensor)]
        joining.pending.drain(lambda work: work.overlaps(spans))


def watch(rank: Rank, settings: Settings, link: Link) -> None:
    assert settings.record
    folder, steps, patterns, most_bytes = settings.record

    def notice(text: str) -> None:
        if rank.is_first_to_report(text.partition(":")[0]):
            rank.send("notice", text)

    host = Host(folder, rank.rank, most_bytes, steps, patterns, notice, settle=_settle)
    host.on_usable = functools.cache(lambda: rank.send("recorded"))
    host.has_real_gpus = not rules.cuda_is_on_host
    like = None
    if settings.like:
        like = Like(settings.like, rank.rank, rank.ranks, settings.scratch, notice, link.refuse)
    hooks = Hooks(lambda: (host, like) if os.getpid() == rank.pid else None)
    hooks.install()
    recorder = hooks.active()
    assert recorder
    recorder.note_fact("reductions")
    rank.on_reduction.append(recorder.on_reduction)
    rank.at_end.append(lambda: recorder.end("failure" if rank.failure else "done", rank.failure))
