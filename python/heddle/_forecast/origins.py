"""Finds the line that has made an allocation."""

from __future__ import annotations

import re
from collections.abc import Iterable

from heddle import _frames, _torch_internals
from heddle._forecast.meter import Origin

# FSDP and DDP allocate through a few frames of other files, such as those of operators.
_FRAMES_NEAR_THE_CALL = 4
_GENERATED = re.compile(r"/c[a-z0-9]{51}\.py$")  # By Inductor, wherever its cache is.


def origin_of(innermost_first: Iterable[tuple[str, int]]) -> Origin:
    """The site may be a library's, as models often are. The user's would be the same for all."""
    is_for_communication, is_near = False, True
    for depth, (file, line) in enumerate(innermost_first):
        if _frames.origin_of(file) is not _frames.Origin.RUNTIME and not _GENERATED.search(file):
            site = _frames.user_site([(file, line)]).rpartition("-packages/")[2]
            return Origin(site, is_for_communication)
        is_near &= depth < _FRAMES_NEAR_THE_CALL and "/torch/nn/modules/" not in file
        is_for_communication |= is_near and _torch_internals.holds_communication_buffers(file)
    return Origin("", is_for_communication)
