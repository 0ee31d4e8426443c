"""Changes a package as it is imported, which a program may do at any time, or never."""

from __future__ import annotations

import importlib.machinery
import sys
from collections.abc import Callable
from typing import Any


class _Finder:
    def __init__(self, package: str, action: Callable[[], None]) -> None:
        self._package, self._action = package, action

    def find_spec(self, name: str, path: Any = None, _target: Any = None) -> Any:
        spec: Any = name == self._package and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec or not spec.loader:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: Any) -> None:
            execute(module)
            self._action()

        spec.loader.exec_module = execute_and_act
        return spec


def after_import(package: str, action: Callable[[], None]) -> None:
    """At once, if it has been imported already."""
    if package in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(package, action))
