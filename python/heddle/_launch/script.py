"""Runs the user's script as torchrun would start it."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pkgutil
import runpy
import sys
import types

from heddle import _frames
from heddle._launch.link import Link


def set_rank_variables(rank: int, ranks_per_node: int) -> None:
    node, local_rank = divmod(rank, ranks_per_node)
    os.environ.update(
        RANK=str(rank), ROLE_RANK=str(rank), GROUP_RANK=str(node), LOCAL_RANK=str(local_rank)
    )


def execute(main: types.ModuleType, is_module: bool, link: Link) -> None:
    script = sys.argv[0]
    if is_module:
        package = None
        with contextlib.suppress(ImportError, ValueError):
            package = importlib.util.find_spec(script.partition(".")[0])
        if not package:
            link.refuse(f"{sys.executable} has no module {script}")
        for folder in package.submodule_search_locations or ():
            _frames.add_user_folder(folder)
        runpy._run_module_as_main(script)  # type: ignore[attr-defined]
    elif pkgutil.get_importer(script):
        sys.path[0] = os.path.abspath(script)
        runpy.run_path(script, run_name="__main__")
    else:
        path = os.path.abspath(script)
        sys.path[0] = os.path.dirname(os.path.realpath(path))
        with open(path, "rb") as file:
            source = file.read()
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def drop_own_frames(error: BaseException) -> None:
    """Its traceback then starts in the script."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith("heddle."):
        trace = trace.tb_next
    error.__traceback__ = trace
