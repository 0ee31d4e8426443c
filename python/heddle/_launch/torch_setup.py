"""Prepares PyTorch in a rank: its backend, its devices, and the checks that were asked for."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable

from heddle import _torch_internals
from heddle._backend import group  # noqa: F401  (it must be there to be hidden from the compiler)
from heddle._backend.backlog import Backlog
from heddle._backend.claims import Claims
from heddle._backend.context import Parameters
from heddle._launch import (
    devices,
    drift,
    ending,
    loss_scaling,
    mixups,
    patches,
    placements,
    recording,
    seeds,
)
from heddle._launch.cpu_gpus import setup as cpu_gpus
from heddle._launch.first_step import FirstStep
from heddle._launch.link import Link
from heddle._launch.logical_gpus import LogicalGpus
from heddle._launch.rank import Rank
from heddle._launch.settings import Settings
from heddle._torch_internals import Feature


def _require_torch_internals(settings: Settings, maps_gpus: bool) -> None:
    _torch_internals.require_for_backend()
    features = Feature.LAUNCH
    if maps_gpus:
        features |= Feature.DEVICE_MAPPING
    if {"drift", "seeds"} & set(settings.checks):
        features |= Feature.CHECK_DRIFT
    if "dtensor" in settings.checks:
        features |= Feature.CHECK_DTENSOR
    if settings.record:
        features |= Feature.RECORD
    _torch_internals.require(features)


def _describe_device(gpus: int, ranks: int) -> tuple[str, str]:
    if reason := cpu_gpus.install():
        return "cpu", f"the job sees no GPU, since the stand-in was not built: {reason}"
    if gpus == 0:
        return "cpu", "no GPU is in use: cuda is mapped onto the CPU"
    noun = "GPU" if gpus == 1 else "GPUs"
    return "cuda", f"{ranks} ranks share {gpus} {noun}" if gpus < ranks else ""


def _limit_memory(limit: int, link: Link) -> None:
    if cpu_gpus.native:
        cpu_gpus.limit_memory(limit, limit)
    elif cpu_gpus.real_gpus():
        devices.limit_memory(limit)
    else:
        link.refuse("--memory needs a GPU, or heddle's stand-in for one")


def _watch(rank: Rank, settings: Settings, link: Link) -> None:
    if "nan" in settings.checks:
        loss_scaling.watch(rank)
    # First, so that `seeds` can put back the function that it has replaced.
    if settings.record:
        recording.watch(rank, settings, link)
    if {"drift", "seeds"} & set(settings.checks):
        first_step = FirstStep(rank)
    if "drift" in settings.checks:
        drift.watch(rank, settings.sharded, first_step)
    if "seeds" in settings.checks:
        seeds.watch(rank, first_step)
    if "params" in settings.checks:
        mixups.watch(rank)
    if "dtensor" in settings.checks:
        placements.watch(rank)


def prepare(
    link: Link, settings: Settings, join: Callable[[int, int], tuple[Rank, Settings]]
) -> None:
    """A process that is no rank yet becomes one with `join`, given its rank and their count."""
    gpus = cpu_gpus.real_gpus()
    if settings.needs_gpu and not gpus:
        link.refuse(f"--device cuda, but the PyTorch of {sys.executable} sees no GPU")
    logical = LogicalGpus(max(settings.rank, 0), settings.ranks, settings.ranks_per_node, gpus)
    logical.are_mapped |= bool(gpus and settings.has_virtual_local_rank)
    try:
        _require_torch_internals(settings, logical.are_mapped)
    except _torch_internals.UnsupportedTorch as error:
        link.refuse(f"{error} --python names another interpreter than {sys.executable}.")
    link.send("device", *_describe_device(min(gpus, logical.count), settings.ranks))
    if settings.memory:
        _limit_memory(settings.memory, link)
    patches.install()
    _torch_internals.hide_from_compiler()
    claims, backlog, parameters = Claims(), Backlog(), Parameters()

    def attach(rank: Rank, own: Settings) -> Rank:
        rank.name_gpu = logical.describe  # type: ignore[method-assign]
        rank.claims, rank.backlog, rank.parameters = claims, backlog, parameters
        claims.report = functools.partial(rank.send, "fault", "missing_wait")
        _watch(rank, own, link)
        return rank

    if rank := ending.own_rank():
        attach(rank, settings)
    else:
        patches.join = lambda rank, ranks: attach(*join(rank, ranks))
    devices.redirect(logical, claims, backlog)
    if settings.has_virtual_local_rank:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(logical.local_rank)
