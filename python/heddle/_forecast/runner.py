"""Runs the script as one rank. heddle/forecast/observe.cc lists the messages to the command."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import socket
import sys
import types
from typing import Any

from heddle._backend import job
from heddle._launch import script
from heddle._launch.link import Link, await_launcher


@dataclasses.dataclass
class Settings:
    rank: int
    ranks: int
    ranks_per_node: int
    is_module: bool
    folder: str  # All ranks share it.
    is_measured: bool
    gpu_model: str
    gpu_major: int
    total_bytes: int
    usable_bytes: int

    @property
    def scratch(self) -> str:
        return os.path.join(self.folder, f"rank{self.rank}")


def print_gpu(_main: types.ModuleType) -> None:
    """In place of a script. Its last line is the model of the first GPU, if there is one."""
    from heddle._launch.cpu_gpus import setup as cpu_gpus

    print("\nGPU", sys.modules["torch"].cuda.get_device_name(0) if cpu_gpus.real_gpus() else "")


class Runner:
    def __init__(self, attached: list[int], settings: Settings) -> None:
        self._link, self._settings = Link(socket.socket(fileno=attached[0])), settings
        self._pid = os.getpid()
        self._meter: Any = None
        self._observer: Any = None
        os.mkdir(settings.scratch)
        script.set_rank_variables(settings.rank, settings.ranks_per_node)

    def _make_meter(self) -> Any:
        from heddle._forecast import dry_run, on_gpu
        from heddle._launch.cpu_gpus import setup as cpu_gpus

        own = self._settings
        if own.is_measured:
            return on_gpu.OnGpu(own.usable_bytes)
        if reason := cpu_gpus.install():
            self._link.refuse(f"heddle's stand-in for a GPU was not built: {reason}")
        return dry_run.DryRun(own.gpu_model, own.gpu_major, own.total_bytes, own.usable_bytes)

    def _prepare(self) -> None:
        # Not at the top, because they import PyTorch, which may be missing.
        from heddle import _plugin, _torch_internals
        from heddle._forecast import group, mail, observer
        from heddle._launch import devices, patches
        from heddle._launch.logical_gpus import LogicalGpus

        own, features = self._settings, _torch_internals.Feature
        self._meter = self._make_meter()
        _torch_internals.require(
            features.FORECAST | (features.FORECAST_ON_GPU if own.is_measured else features.CPU_GPUS)
        )
        patches.install()
        self._observer = observer.Observer(
            self._meter,
            self._link,
            mail.Mail(own.folder, own.rank, self._link),
            self._finish,
        )
        self._observer.watch()
        if own.ranks > 1 or not own.is_measured:
            self._observer.made_up.watch()
        patches.join = self._join
        _plugin.create_group = functools.partial(group.Group, self._observer)
        if own.is_measured:
            devices.map_onto_one(LogicalGpus(own.rank, own.ranks, own.ranks_per_node, 1))
        _torch_internals.hide_from_compiler.cache_clear()
        _torch_internals.hide_from_compiler()

    def _join(self, rank: int, ranks: int) -> Any:
        own = self._settings
        if (rank, ranks) != (own.rank, own.ranks) or os.getpid() != self._pid:
            self._link.refuse(
                f"the script asks to be rank {rank} of {ranks}, but is run as rank {own.rank} of "
                f"{own.ranks}. A forecast needs a script that takes its rank from torchrun"
            )
        return own

    def _finish(self) -> None:
        self._observer.notes |= getattr(self._meter, "notes", set())
        trace = self._observer.trace()
        self._observer.mail.flush()
        with open(os.path.join(self._settings.scratch, "trace.json"), "w") as file:
            json.dump(trace, file)
        self._link.send("done")
        await_launcher()

    def _fail(self, error: BaseException) -> None:
        from heddle._launch.cpu_gpus import limits

        _, how, site = job.describe_ending(error)
        script.drop_own_frames(error)
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        who = f"rank {self._settings.rank}"
        if self._settings.is_measured and "CUDA out of memory" in str(error):
            self._link.send("out_of_memory", site, int(self._meter.had_room))
        elif limits.is_stand_ins(error):
            self._link.send("untested", limits.explain(who, how, site))
        else:
            self._link.send("untested", f"{who} {how}, at {site}")
        await_launcher()

    def run(self, main: types.ModuleType) -> None:
        try:
            self._prepare()
        except Exception as error:
            self._link.refuse(f"{sys.executable} cannot make a forecast: {error}")
        try:
            script.execute(main, self._settings.is_module, self._link)
        except BaseException as error:
            if os.getpid() != self._pid:
                raise
            if job.describe_ending(error)[0]:
                self._fail(error)
        self._finish()
