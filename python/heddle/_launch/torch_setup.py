"""Prepares PyTorch in a rank: its backend, its devices, and the checks that were asked for."""

from __future__ import annotations

import os
import sys

from heddle import _torch_internals
from heddle._backend.backlog import Backlog
from heddle._backend.claims import Claims
from heddle._launch import devices, drift, patches, placements, record
from heddle._launch.cpu_gpus import setup as cpu_gpus
from heddle._launch.logical_gpus import LogicalGpus
from heddle._launch.rank import Rank
from heddle._launch.settings import Settings
from heddle._torch_internals import Feature


def _require_torch_internals(settings: Settings, maps_gpus: bool) -> None:
    _torch_internals.require_for_backend()
    features = Feature.LAUNCH
    if maps_gpus:
        features |= Feature.DEVICE_MAPPING
    if "drift" in settings.checks:
        features |= Feature.CHECK_DRIFT
    if "dtensor" in settings.checks:
        features |= Feature.CHECK_DTENSOR
    if settings.record:
        features |= Feature.RECORD
    _torch_internals.require(features)


def _report_device(rank: Rank, gpus: int) -> None:
    if reason := cpu_gpus.install():
        rank.send(
            "device", "cpu", f"the job sees no GPU, since the stand-in was not built: {reason}"
        )
    elif gpus == 0:
        rank.send("device", "cpu", "no GPU is in use: cuda is mapped onto the CPU")
    elif gpus < rank.ranks:
        noun = "GPU" if gpus == 1 else "GPUs"
        rank.send("device", "cuda", f"{rank.ranks} ranks share {gpus} {noun}")
    else:
        rank.send("device", "cuda", "")


def prepare(rank: Rank, settings: Settings) -> None:
    gpus = cpu_gpus.real_gpus()
    if settings.needs_gpu and not gpus:
        rank.refuse(f"--device cuda, but the PyTorch of {sys.executable} sees no GPU")
    logical = LogicalGpus(rank.rank, rank.ranks, settings.ranks_per_node, gpus)
    logical.are_mapped |= bool(gpus and settings.has_virtual_local_rank)
    try:
        _require_torch_internals(settings, logical.are_mapped)
    except _torch_internals.UnsupportedTorch as error:
        rank.refuse(f"{error} --python names another interpreter than {sys.executable}.")
    rank.has_real_gpu = gpus > 0
    _report_device(rank, min(gpus, logical.count))
    patches.install()
    patches.scratch = settings.scratch
    if "drift" in settings.checks:
        drift.watch(rank, settings.sharded)
    if "dtensor" in settings.checks:
        placements.watch(rank)
    if settings.record:
        record.watch(rank, *settings.record)
    rank.name_gpu = logical.describe  # type: ignore[method-assign]
    rank.claims = Claims(lambda *fields: rank.send("fault", "missing_wait", *fields))
    rank.backlog = Backlog()
    devices.redirect(logical, rank.claims, rank.backlog)
    if settings.has_virtual_local_rank:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(logical.local_rank)
