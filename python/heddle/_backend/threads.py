"""Whether another thread could still make the call that a peer is waiting for."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Collection
from types import FrameType

from heddle import _frames, _torch_internals


def _only_waits_for_threads(frame: FrameType) -> bool:
    file, function = os.path.basename(frame.f_code.co_filename), frame.f_code.co_name
    if _frames.origin_of(frame.f_code.co_filename) is not _frames.Origin.RUNTIME:
        return False
    if file == "threading.py" and function in (
        "wait",
        "join",
        "_wait_for_tstate_lock",
        "_shutdown",
    ):
        return frame.f_locals.get("timeout") in (None, -1)
    return (file, function) == ("thread.py", "_worker")


def are_all_idle(waiting: Collection[int], callers: Collection[int]) -> bool:
    """`waiting` are in a wait of heddle's, and `callers` have made a call at some time.

    The daemons of libraries, such as progress bars, are taken to make none.
    """
    known = {thread.ident: thread for thread in threading.enumerate()}
    # On a GPU, backward() hands its work to threads that Python did not start.
    autograd_waits = any(ident not in known or known[ident].daemon for ident in waiting)
    for ident, frame in sys._current_frames().items():
        if ident in waiting or _only_waits_for_threads(frame):
            continue
        if frame.f_code.co_name == _torch_internals.RUN_BACKWARD.attribute and autograd_waits:
            continue
        is_daemon = ident not in known or known[ident].daemon
        if not is_daemon or ident in callers or any(map(_frames.is_users, _frames.outwards(frame))):
            return False
    return True
