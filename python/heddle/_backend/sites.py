"""Which line of the user's led here."""

from __future__ import annotations

import functools
import os
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
USERS, LIBRARY, PLUMBING = range(3)

_folders_of_users: list[str] = []
_start = os.getcwd() + os.sep


def claim(folder: str) -> None:
    """Makes an installed package the user's own code."""
    _folders_of_users.append(folder + os.sep)
    kind_of.cache_clear()


@functools.cache
def kind_of(file: str) -> int:
    torch = getattr(sys.modules.get("torch"), "__file__", None)
    if file.startswith(("<", _PACKAGE)) or (
        torch and file.startswith(torch[: -len("__init__.py")])
    ):
        return PLUMBING
    if file.startswith(tuple(_folders_of_users)):
        return USERS
    if "-packages" + os.sep in file or "torchinductor_" in file:
        return LIBRARY
    return PLUMBING if file.startswith(_STANDARD) else USERS


def is_users(frame: FrameType) -> bool:
    return kind_of(frame.f_code.co_filename) == USERS


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_called_by_users_code() -> bool:
    """Whether no library lies between the user's code and PyTorch's or heddle's."""
    kinds = (kind_of(frame.f_code.co_filename) for frame in outwards(sys._getframe(1)))
    return next((kind for kind in kinds if kind != PLUMBING), USERS) == USERS


@functools.lru_cache(maxsize=4096)
def _name(file: str, line: int) -> str:
    name = os.path.normpath(file).removeprefix(_start).replace("\n", "\\n")
    return f"{name}:{line}"


def _best(lines: Iterable[tuple[CodeType, int]]) -> str:
    second_best = ""
    for code, line in lines:
        kind = kind_of(code.co_filename)
        if kind == USERS:
            return _name(code.co_filename, line)
        if kind == LIBRARY and not second_best:
            second_best = _name(code.co_filename, line)
    return second_best


def here() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if kind_of(frame.f_code.co_filename) == USERS:
            return _name(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    # On a GPU, autograd has threads of its own, which work for the main one's backward().
    frames = list(outwards(sys._getframe(1)))
    if threading.current_thread().daemon:
        frames += outwards(sys._current_frames().get(threading.main_thread().ident or 0))
    return _best((one.f_code, one.f_lineno) for one in frames)


def of_exception(error: BaseException) -> str:
    lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return _best(reversed(lines))
