"""`HEDDLE_RECORD=DIR`: records a job under its own launcher and its own backend."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import pathlib
import sys

import torch.distributed as dist

from heddle import _torch_internals
from heddle._errors import UsageError
from heddle._record.hooks import Hooks
from heddle._record.host import Host

SCHEMA = 2
DEFAULT_STEPS = 4
DEFAULT_GIB_PER_RANK = 8
# Of torchrun, srun and mpirun, for a job that has made no process group yet.
_PLACES = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)


def _place() -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    for rank, ranks in _PLACES:
        if rank in os.environ and ranks in os.environ:
            return int(os.environ[rank]), int(os.environ[ranks])
    return 0, 1


def _count(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal():
        raise UsageError(f"{variable} must be a whole number, not {text!r}")
    return int(text)


def _open(folder: pathlib.Path) -> tuple[Host, None]:
    rank, ranks = _place()
    steps = _count("HEDDLE_RECORD_STEPS", DEFAULT_STEPS)
    most_bytes = _count("HEDDLE_RECORD_GIB", DEFAULT_GIB_PER_RANK) << 30
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"rank{rank}.jsonl").touch(exist_ok=False)
        with contextlib.suppress(FileExistsError), open(folder / "recording.json", "x") as file:
            print(json.dumps({"schema": SCHEMA, "ranks": ranks}), file=file)
    except FileExistsError as error:
        raise UsageError(f"HEDDLE_RECORD: {error.filename} exists; name a new folder") from error

    def notice(text: str) -> None:
        if rank == 0 or text.startswith("rank"):
            print(f"heddle: {text}", file=sys.stderr)

    patterns = os.environ.get("HEDDLE_RECORD_ONLY", "").split()
    return Host(str(folder), rank, most_bytes, steps, patterns, notice), None


def install(folder: str) -> None:
    _torch_internals.require(_torch_internals.Feature.RECORD)
    path = pathlib.Path(folder).absolute()
    hooks = Hooks(lambda: _open(path))
    hooks.install()

    @atexit.register
    def finish() -> None:
        if hooks.recorder is None:
            return
        if error := getattr(sys, "last_value", None):
            hooks.recorder.end("failure", f"rank {_place()[0]} raised {type(error).__name__}")
        hooks.recorder.end("done", "")
