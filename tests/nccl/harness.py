"""Runs small programs as one rank of a job: harness.py NAME...

It prints a line of JSON for each: the name, the rank, `ends` or `raises`, and the result or error.
"""

import dataclasses
import importlib
import json
import os
import sys
from collections.abc import Callable

import torch
import torch.distributed as dist

FILES = ("arguments", "messages", "streams", "waits")


@dataclasses.dataclass
class Program:
    run: Callable
    ranks: int = 2
    backend: str | None = "nccl"
    eager: bool = False  # The group is made with device_id.
    shares_gpu: bool = False  # Every rank stays on GPU 0.
    needs_gpu: bool = False  # Without one, heddle allows for a job that is meant for CPUs.
    # What heddle must report where NCCL gives values that mean nothing, or an internal error.
    fault: str = ""
    warning: str = ""  # What heddle must warn of where NCCL ends by luck.


PROGRAMS = {}


def program(run=None, **options):
    def register(run):
        PROGRAMS[run.__name__] = Program(run, **options)

    return register(run) if run else register


def variants(cases, **options):
    """One program for each case, which maps a name's ending to the function's last arguments."""

    def register(run):
        for ending, values in cases.items():
            PROGRAMS[f"{run.__name__}_{ending}"] = Program(
                lambda rank, values=values: run(rank, *values), **options
            )

    return register


def load():
    for file in FILES:
        importlib.import_module(file)
    return PROGRAMS


def full(value, count=4, dtype=torch.float32):
    return torch.full((count,), value, device="cuda").to(dtype)


def first(*tensors):
    return [tensor.flatten()[0].item() for tensor in tensors]


def wait(works):
    for work in works:
        work.wait()


def batch(*messages, group=None):
    """Each message is dist.isend or dist.irecv, a tensor and a peer."""
    return dist.batch_isend_irecv([dist.P2POp(*message, group=group) for message in messages])


def warm(group=None):
    """Makes the group's communicator, which its first call would otherwise wait for."""
    dist.all_reduce(full(1.0), group=group)
    torch.cuda.synchronize()
    return group


def connect(rank):
    """Ranks 0 and 1 send to each other in turn, which makes both of their connections."""
    for sender in (0, 1):
        (dist.send if rank == sender else dist.recv)(full(0.0), 1 - rank)
    torch.cuda.synchronize()


def outcome_of(name, on_start=lambda: None, **rendezvous):
    chosen, gpu = PROGRAMS[name], int(os.environ["LOCAL_RANK"])
    if not chosen.shares_gpu:
        torch.cuda.set_device(gpu)
    full(0.0)
    if chosen.eager:
        rendezvous["device_id"] = torch.device("cuda", gpu)
    dist.init_process_group(chosen.backend, **rendezvous)
    on_start()
    try:
        result = json.dumps(chosen.run(dist.get_rank()))
        torch.cuda.synchronize()
    except Exception as error:
        return "raises", f"{type(error).__name__}: {str(error).strip().splitlines()[0]}"
    return "ends", result


def main():
    load()
    for name in sys.argv[1:]:
        print(json.dumps([name, int(os.environ["RANK"]), *outcome_of(name)]), flush=True)
        dist.destroy_process_group()


if __name__ == "__main__":
    importlib.import_module("harness").main()
