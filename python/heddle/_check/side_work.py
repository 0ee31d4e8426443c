"""Shows work that a function leaves running when it returns, on another stream or thread.

Such work most often ends in time, so here it is held back, and the results are taken at the moment
when the caller's next operation would read them.
"""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from heddle._check.arrays import Arrays, torch_internals

# Far longer than a small kernel takes to be launched and to run.
DELAY_SECONDS = 0.03
DELAY_CYCLES = int(DELAY_SECONDS * 2e9)
# A pool's threads never end, so the wait for new threads has a limit.
LONGEST_WAIT = 10 * DELAY_SECONDS


def _delay_this_thread(*_: Any) -> None:
    sys.setprofile(None)
    time.sleep(DELAY_SECONDS)


@contextlib.contextmanager
def _delaying_threads() -> Iterator[None]:
    older, hook = set(threading.enumerate()), threading.getprofile()
    threading.setprofile(_delay_this_thread)
    try:
        yield
    finally:
        threading.setprofile(hook)
        end = time.monotonic() + LONGEST_WAIT
        for thread in set(threading.enumerate()) - older:
            thread.join(max(end - time.monotonic(), 0))


@contextlib.contextmanager
def _delaying_streams(arrays: Arrays, inputs: list[Any]) -> Iterator[None]:
    cuda, sleep = arrays.library.cuda, torch_internals().sleep_on_stream
    own, set_stream = cuda.current_stream(), cuda.set_stream

    def set_and_delay(stream: Any) -> None:
        set_stream(stream)
        if stream is not None and stream != own:
            sleep(DELAY_CYCLES)

    # The inputs come late too, which shows a stream that does not wait for the caller's.
    reals = [(one, one.clone()) for one in inputs if arrays.is_float(one)]
    for tensor, _ in reals:
        tensor.fill_(math.nan)
    sleep(2 * DELAY_CYCLES)
    for tensor, values in reals:
        tensor.copy_(values)
    with mock.patch.object(cuda, "set_stream", set_and_delay):
        yield


def _rehearse(call: Callable[[], Any], arrays: Arrays, given: list[Any]) -> None:
    """Spoils the memory that the results will get, where an earlier call has left right values.

    It also has the kernels compiled and loaded, which could outlast the delays.
    """
    kept = [arrays.copy(one) for one in given]
    returned = call()
    arrays.finish()
    for one in returned if isinstance(returned, tuple | list) else [returned]:
        if hasattr(one, "shape") and arrays.is_float(one) and one.is_contiguous():
            one.fill_(math.nan)
    for tensor, values in zip(given, kept, strict=True):
        tensor.copy_(values)
    arrays.finish()


def with_side_work_delayed(
    call: Callable[[], Any], arrays: Arrays, inputs: list[Any], outputs: list[Any]
) -> Any:
    """What `call` returns, and the tensors that it is given, hold what they did as it returned."""
    on_gpu = arrays.device != "cpu"
    if on_gpu:
        _rehearse(call, arrays, [*inputs, *outputs])
    with _delaying_threads():
        with _delaying_streams(arrays, inputs) if on_gpu else contextlib.nullcontext():
            returned = call()
        several = returned if isinstance(returned, tuple | list) else [returned]
        results = [arrays.copy(one) if hasattr(one, "shape") else one for one in several]
        kept = [(one, arrays.copy(one)) for one in (*inputs, *outputs)]
    arrays.finish()
    for tensor, values in kept:
        tensor[...] = values
    # A result that is one of those tensors stays that very tensor.
    return [
        one if any(arrays.overlap(one, tensor) for tensor, _ in kept) else copy
        for one, copy in zip(several, results, strict=True)
    ]
