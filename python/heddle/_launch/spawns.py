"""`--spawns`: each process of the script's becomes a rank when it calls init_process_group."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import io
import json
import os
import socket
import sys
from multiprocessing.process import BaseProcess
from typing import Any

from heddle import _wire
from heddle._imports import after_import
from heddle._launch import ending
from heddle._launch.link import Link
from heddle._launch.rank import Rank
from heddle._launch.settings import Settings

# Every new interpreter runs this first. It then lets the installation's own have its turn.
_SITE_CUSTOMIZE = """\
import importlib, os, runpy, sys
sys.path.remove(os.path.dirname(__file__))
if sys.prefix == {prefix!r}:
    runpy.run_path({boot!r})
    importlib.import_module("heddle._launch.spawns").prepare_child({settings!r})
own = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = own
"""

_link: Link | None = None  # Of this process as a rank.


def _connect(settings: Settings) -> Link:
    channel = socket.socket(socket.AF_UNIX)
    # The scratch folder's own path may be too long for a socket's.
    folder = os.open(settings.scratch, os.O_PATH)
    channel.connect(f"/proc/self/fd/{folder}/launcher")
    os.close(folder)
    return Link(channel)


def join(settings: Settings, rank: int, ranks: int) -> tuple[Rank, Settings]:
    global _link
    _link = _connect(settings)
    _link.send("hello", rank, ranks)
    board, scratch, records = map(os.fsdecode, _wire.receive(_link.channel)[0])
    own = dataclasses.replace(
        settings,
        rank=rank,
        ranks=ranks,
        board=board,
        scratch=scratch,
        record=settings.record if records else None,
    )
    return Rank(_link, own), own


def _end(error: BaseException | None) -> None:
    if _link and ending.own_rank():
        # mp.spawn catches an exception, and exits while handling it.
        if isinstance(error, SystemExit) and error.code and error.__context__:
            error = error.__context__
        ending.report(error, _link)
        ending.leave(error)


def _watch_processes() -> None:
    """One of multiprocessing's may end without running what atexit holds."""
    bootstrap = BaseProcess._bootstrap  # type: ignore[attr-defined]

    @functools.wraps(bootstrap)
    def start(process: Any, *arguments: Any, **keywords: Any) -> Any:
        run = process.run

        def run_and_end() -> None:
            try:
                run()
            except BaseException as error:
                _end(error)
                raise
            _end(None)

        process.run = run_and_end
        atexit.unregister(_end_interpreter)
        return bootstrap(process, *arguments, **keywords)

    BaseProcess._bootstrap = start  # type: ignore[attr-defined]


def _end_interpreter() -> None:
    _end(getattr(sys, "last_value", None))


def prepare_child(packed: str) -> None:
    settings = Settings(**json.loads(packed))
    for stream in (sys.stdout, sys.stderr):
        # Whole lines do not mingle with other ranks'.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)
    _watch_processes()
    atexit.register(_end_interpreter)

    def prepare_torch() -> None:
        from heddle._launch import torch_setup  # Not at the top, because it imports PyTorch.

        torch_setup.prepare(_connect(settings), settings, functools.partial(join, settings))

    after_import("torch", prepare_torch)


def prepare_script(settings: Settings) -> None:
    folder = os.path.join(settings.scratch, "site")
    os.mkdir(folder)
    boot = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_boot.py")
    packed = json.dumps(dataclasses.asdict(settings))
    with open(os.path.join(folder, "sitecustomize.py"), "w") as file:
        file.write(_SITE_CUSTOMIZE.format(prefix=sys.prefix, boot=boot, settings=packed))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    _watch_processes()
