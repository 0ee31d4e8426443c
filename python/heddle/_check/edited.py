"""Imports edited texts in place of a user's files, which stay as they are."""

from __future__ import annotations

import functools
import importlib.machinery
import linecache
import os
import sys
from types import ModuleType
from typing import Any

from heddle import _frames


@functools.cache
def _real(path: str) -> str:
    return os.path.realpath(path)


def _users_modules() -> list[ModuleType]:
    """Each comes after those that it imports."""
    modules = [one for one in list(sys.modules.values()) if type(one) is ModuleType]
    return [one for one in modules if one.__spec__ and _is_users(vars(one).get("__file__"))]


def _is_users(file: Any) -> bool:
    return (
        isinstance(file, str)
        and file.endswith(".py")
        and _frames.origin_of(file) is _frames.Origin.USER
    )


def _holds_a_part_of(module: ModuleType, others: set[str]) -> bool:
    # Triton's kernels keep their function in `fn`.
    parts = (getattr(one, "fn", one) for one in vars(module).values() if callable(one))
    return any(getattr(part, "__module__", None) in others for part in parts)


class EditedFiles:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._modules: list[ModuleType] = []
        self._is_installed = False

    def replace(self, listed: list[dict[str, Any]]) -> set[str]:
        """Takes the protocol's `edited`, and returns the files whose text has changed."""
        earlier = self._texts
        self._texts = {os.fsdecode(bytes(one["file"])): one["text"] for one in listed}
        if self._texts and not self._is_installed:
            self._install()
        return {file for file, _ in earlier.items() ^ self._texts.items()}

    def reload(self, files: set[str], main: ModuleType) -> None:
        """Runs these files again, then whatever has imported names from them, and `main` last."""
        self._modules = self._modules or _users_modules()
        reloaded: set[str] = set()
        for module in [*(one for one in self._modules if one is not main), main]:
            is_edited = _real(module.__file__ or "") in files
            if module is main or is_edited or (reloaded and _holds_a_part_of(module, reloaded)):
                assert module.__spec__ and module.__spec__.loader
                module.__spec__.loader.exec_module(module)
                reloaded.add(module.__name__)

    def _install(self) -> None:
        loader: Any = importlib.machinery.SourceFileLoader
        get_code = loader.get_code

        def get_edited_code(own: Any, name: str) -> Any:
            text = self._texts.get(_real(own.path))
            if text is None:
                linecache.cache.pop(own.path, None)
                return get_code(own, name)
            # Triton reads a kernel's source from here. An entry without a time is never renewed.
            linecache.cache[own.path] = (len(text), None, text.splitlines(True), own.path)
            return compile(text, own.path, "exec", dont_inherit=True)

        loader.get_code = get_edited_code
        self._is_installed = True
