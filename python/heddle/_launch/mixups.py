"""`--check params`: ranks that put different parameters into one collective."""

from __future__ import annotations

import collections
from typing import Any

from heddle import _frames, _torch_internals
from heddle._launch.rank import Rank


def watch(rank: Rank) -> None:
    counts: collections.Counter[str] = collections.Counter()

    def compare(group: Any, operation: str, subject: str) -> None:
        if operation in ("send", "recv"):
            return
        counts[group.key] += 1
        # A pipeline's stages may know a tied weight by two names.
        if not subject.startswith("the gradient") or rank.has_sent_messages:
            units = map(_torch_internals.fsdp_parameters_in, _frames.calling_frames())
            subject = ", ".join(next(filter(None, units), ()))
        if subject:
            headline = f"ranks put different parameters into one {operation}"
            topic = f"call {counts[group.key]} of {group.key} {group.ranks}"
            rank.report_value(topic, len(group.ranks), "parameter_mixup", headline, subject)

    rank.on_subject = compare
