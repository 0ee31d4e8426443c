"""Finds the line that has made an allocation."""

from __future__ import annotations

from heddle import _frames, _torch_internals
from heddle._forecast.meter import Origin

# FSDP and DDP allocate through a few frames of other files, such as those of operators.
_FRAMES_NEAR_THE_CALL = 4


def origin_of(innermost_first: list[tuple[str, int]]) -> Origin:
    is_for_communication = False
    for file, _ in innermost_first[:_FRAMES_NEAR_THE_CALL]:
        if _frames.origin_of(file) is not _frames.Origin.RUNTIME or "/torch/nn/modules/" in file:
            break
        is_for_communication |= _torch_internals.holds_communication_buffers(file)
    return Origin(_site_in_model(innermost_first), is_for_communication)


def _site_in_model(innermost_first: list[tuple[str, int]]) -> str:
    """A model is often a library's, and the user's line would then be the same for all of it."""
    for file, line in innermost_first:
        if _frames.origin_of(file) is not _frames.Origin.RUNTIME and "torchinductor_" not in file:
            return _frames.user_site([(file, line)]).rpartition("-packages/")[2]
    return ""
