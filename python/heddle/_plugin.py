"""What PyTorch calls as it is imported. Every user of it pays for this, so the rest is lazy."""

import functools
import os
from collections.abc import Callable
from typing import Any

# `heddle forecast` sets this, since it runs a rank without the others.
create_group: Callable[[Any], Any] | None = None


def new_group(options: Any, _backend_options: Any) -> Any:
    from heddle._backend import group

    return (create_group or group.create)(options)


@functools.cache
def _record_into(folder: str) -> None:
    from heddle._record import environment

    environment.install(folder)


@functools.cache
def _watch_into(folder: str) -> None:
    from heddle import _watch

    _watch.install(folder)


def register() -> None:
    import torch.distributed as dist

    from heddle import _operators  # noqa: F401  (importing it defines them)

    if dist.is_available() and not hasattr(dist.Backend, "HEDDLE"):
        # PyTorch would make a new backend the default of any device that has none.
        defaults = dict(dist.Backend.default_device_backend_map)
        dist.Backend.register_backend("heddle", new_group, True, ["cpu", "cuda"])
        dist.Backend.default_device_backend_map.update(defaults)
    if folder := os.environ.get("HEDDLE_RECORD"):
        _record_into(folder)
    if folder := os.environ.get("HEDDLE_WATCH"):
        _watch_into(folder)
