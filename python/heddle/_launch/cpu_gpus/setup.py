"""Makes the GPUs, before the ranks part and before any library has looked for them."""

from __future__ import annotations

import ctypes
import functools
import os
import warnings
from typing import Any

import torch

from heddle import _torch_internals
from heddle._backend import rules
from heddle._check.triton_interpreter import mend_interpreter
from heddle._errors import Error
from heddle._launch.cpu_gpus import library, limits

# A lone node may have more GPUs than ranks, as where each rank takes two.
_FEWEST_ON_A_LONE_NODE = 8

_kept: list[Any] = []
native: Any = None  # The compiled part, once it is installed.


@functools.cache
def real_gpus() -> int:
    """A child counts them. Even NVML opens the GPU's driver, after which heddle does not fork."""
    if not torch.backends.cuda.is_built():
        return 0
    if (child := os.fork()) == 0:
        count = 0
        try:
            count = torch.cuda.device_count()
        finally:
            os._exit(count)
    return max(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 0)


@functools.cache
def install() -> str:
    """Does nothing where there is a real GPU. Returns why it has failed, or nothing."""
    global native
    if real_gpus():
        return ""
    limits.apply = True
    try:
        _torch_internals.require(_torch_internals.Feature.CPU_GPUS)
        native = library.load()
    except (Error, OSError) as error:
        return str(error)
    # Not at the top, because they use what has just been required.
    from heddle._launch.cpu_gpus import kernels, torch_cuda

    nodes, shown = map(int, os.environ["HEDDLE_LAYOUT"].split("x"))
    usable = shown if nodes > 1 else max(shown, _FEWEST_ON_A_LONE_NODE)
    usable = min(usable, torch.iinfo(torch.int8).max)
    native.heddle_install_gpus(usable)
    torch_cuda.install(shown, usable)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That kernels are replaced.
        _kept.append(kernels.install())
    rules.cuda_is_on_host = True
    os.environ["TRITON_INTERPRET"] = "1"
    mend_interpreter()
    return ""


def limit_memory(total: int, limit: int) -> None:
    """Each GPU says that it has `total` bytes, and runs out when PyTorch needs over `limit`."""
    native.heddle_limit_memory(ctypes.c_uint64(total), ctypes.c_uint64(limit))
