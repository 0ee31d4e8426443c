"""Which frame of a stack is the user's, and its site: the file and line, as reports give them.

heddle/pyhost/user_frame.h applies the same rule to printed stacks. Nothing here imports PyTorch.
"""

from __future__ import annotations

import enum
import functools
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType


class Origin(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()  # An installed package, or code that torch.compile has written.
    RUNTIME = enum.auto()  # Python's standard library, PyTorch, heddle, and code that has no file.


_INTERNAL = re.compile(r"^<|/heddle/_[^/]*(/[^/]*)?$")
_HEDDLE_FOLDER = os.path.dirname(__file__) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_STARTING_FOLDER = os.getcwd() + os.sep

_BETWEEN_CALLER_AND_BACKEND = (
    *("heddle.", "contextlib", "typing_extensions", "torch.overrides", "torch.utils._device"),
    *("torch.distributed.distributed_c10d", "torch.distributed.c10d_logger"),
)

_user_folders: list[str] = []
_passes_calls_on: dict[str, bool] = {}  # By file.


def origin_by_path(file: str) -> Origin:
    """The twin of OriginOf in C++. Both are tested on heddle/pyhost/frame_origins.txt."""
    if _INTERNAL.search(file) or "-packages/torch/" in file:
        return Origin.RUNTIME
    if "-packages/" in file or "torchinductor_" in file:
        return Origin.LIBRARY
    if "/lib/python3." in file or "/lib64/python3." in file:
        return Origin.RUNTIME
    return Origin.USER


@functools.cache
def origin_of(file: str) -> Origin:
    """The rule by path, corrected by the folders that this interpreter knows for certain."""
    runtime_folders = [_HEDDLE_FOLDER]
    if torch_file := getattr(sys.modules.get("torch"), "__file__", None):
        runtime_folders.append(os.path.dirname(torch_file) + os.sep)
    if file.startswith(tuple(runtime_folders)):
        return Origin.RUNTIME
    if file.startswith(tuple(_user_folders)):
        return Origin.USER
    origin = origin_by_path(file)
    if origin is Origin.USER and file.startswith(_STANDARD_FOLDER):
        return Origin.RUNTIME
    return origin


def add_user_folder(folder: str) -> None:
    """Makes an installed package count as the user's own code."""
    _user_folders.append(folder + os.sep)
    origin_of.cache_clear()


def is_users(frame: FrameType) -> bool:
    return origin_of(frame.f_code.co_filename) is Origin.USER


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_called_by_users_code() -> bool:
    """Whether no library lies between the user's code and PyTorch's or heddle's."""
    for frame in outwards(sys._getframe(1)):
        origin = origin_of(frame.f_code.co_filename)
        if origin is not Origin.RUNTIME:
            return origin is Origin.USER
    return True


def only_passes_calls_on(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file not in _passes_calls_on:
        module = frame.f_globals.get("__name__", "")
        _passes_calls_on[file] = module.startswith(_BETWEEN_CALLER_AND_BACKEND)
    return _passes_calls_on[file]


def script_that_calls() -> FrameType | None:
    """The main script's frame, if it has called torch.distributed itself. This must be quick."""
    frame: FrameType | None = sys._getframe(2)
    while frame and _passes_calls_on.get(frame.f_code.co_filename):
        frame = frame.f_back
    return frame if frame and is_scripts(frame) else None


def is_scripts(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in ("__main__", "__mp_main__") and is_users(frame)


def is_direct_call() -> bool:
    """Whether a script or a library has called torch.distributed itself, on tensors of its own."""
    for frame in outwards(sys._getframe(1)):
        if not only_passes_calls_on(frame):
            return origin_of(frame.f_code.co_filename) is not Origin.RUNTIME
        if "object" in frame.f_code.co_name:
            return False
    return False


@functools.lru_cache(maxsize=4096)
def _format_site(file: str, line: int) -> str:
    name = os.path.normpath(file).removeprefix(_STARTING_FOLDER).replace("\n", "\\n")
    return f"{name}:{line}"


def site_of(frame: FrameType) -> str:
    return _format_site(frame.f_code.co_filename, frame.f_lineno)


def user_site(innermost_first: Iterable[tuple[str, int]]) -> str:
    """Of files and lines, the innermost of the user's, or else of a library's; otherwise empty."""
    in_library = ""
    for file, line in innermost_first:
        origin = origin_of(file)
        if origin is Origin.USER:
            return _format_site(file, line)
        if origin is Origin.LIBRARY and not in_library:
            in_library = _format_site(file, line)
    return in_library


def calling_frames() -> Iterator[FrameType]:
    """Innermost first. Autograd's threads for GPUs work for the main one's backward()."""
    yield from outwards(sys._getframe(1))
    if threading.current_thread().daemon:
        yield from outwards(sys._current_frames().get(threading.main_thread().ident or 0))


def current_site() -> str:
    # Every collective comes through here, so the usual case uses no generator.
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if origin_of(frame.f_code.co_filename) is Origin.USER:
            return site_of(frame)
        frame = frame.f_back
    return user_site((one.f_code.co_filename, one.f_lineno) for one in calling_frames())


def site_of_exception(error: BaseException) -> str:
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return user_site((frame.f_code.co_filename, line) for frame, line in frames)
