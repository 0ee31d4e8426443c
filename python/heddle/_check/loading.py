"""Finds a user's function, as its own project would import it."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import itertools
import os
import sys
from types import ModuleType
from typing import Any

from heddle import _frames
from heddle._check.errors import Unfit, describe
from heddle._check.modules import is_module_class

ARRAY_LIBRARIES = {"numpy", "torch", "triton", "tilelang"}


def _import_module(name: str, notices: list[str]) -> ModuleType:
    """A package often imports its compiled extension first, which a Triton kernel does not need."""
    for package in itertools.accumulate(name.split(".")[:-1], "{}.{}".format):
        try:
            importlib.import_module(package)
        except ImportError as error:
            if not (spec := importlib.util.find_spec(package)):
                raise
            sys.modules[package] = importlib.util.module_from_spec(spec)
            notices.append(f"The __init__.py of {package} is left out, as {describe(error)}.")
    return importlib.import_module(name)


def _import_file(path: str, notices: list[str]) -> ModuleType:
    """A file inside a package is imported as a part of it, so that its relative imports work."""
    folder, file = os.path.split(os.path.abspath(path))
    parts = [file.removesuffix(".py")]
    root = folder
    while (
        os.path.isfile(os.path.join(root, "__init__.py")) and os.path.basename(root).isidentifier()
    ):
        root, package = os.path.split(root)
        parts.insert(0, package)
    sys.path[0] = root
    if len(parts) > 1 and parts[0] not in sys.modules and parts[-1].isidentifier():
        # Scripts inside packages often import their neighbours by bare names too.
        sys.path.append(folder)
        return _import_module(".".join(parts).removesuffix(".__init__"), notices)
    sys.path[0] = folder
    spec = importlib.util.spec_from_file_location(
        parts[-1] if parts[-1] not in sys.modules else "_kernel", path
    )
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_source(path: str, notices: list[str]) -> ModuleType:
    """`path` is a file, or the dotted name of a module. `notices` gains what to tell the user."""
    if path.endswith(".py"):
        return _import_file(os.path.abspath(path), notices)
    sys.path[0] = os.getcwd()
    return _import_module(path, notices)


def find_function(module: ModuleType, name: str, op: str = "") -> Any:
    own = [
        key
        for key, value in vars(module).items()
        if (inspect.isfunction(value) or is_module_class(value))
        and value.__module__ == module.__name__
    ]
    name = name or (op if op in own else own[0] if len(own) == 1 else "")
    try:
        function = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        function = None
    if not callable(function):
        raise Unfit(f"name one of its functions after a colon; it has {', '.join(own) or 'none'}")
    return function


def _libraries_of(function: Any, seen: set[int]) -> set[str]:
    """Those that its file imports. A wrapper without any has those of the functions it names."""
    function = inspect.unwrap(function)
    scope = getattr(function, "__globals__", {})
    modules = [value for value in list(scope.values()) if inspect.ismodule(value)]
    used = {module.__name__.partition(".")[0] for module in modules} & ARRAY_LIBRARIES
    if used or not hasattr(function, "__code__") or id(function) in seen:
        return used
    seen.add(id(function))
    for names in scope, *map(vars, modules):
        for called in filter(inspect.isfunction, map(names.get, function.__code__.co_names)):
            if _frames.origin_of(called.__code__.co_filename) is not _frames.Origin.RUNTIME:
                used |= _libraries_of(called, seen)
    return used


def library_for(function: Any) -> Any:
    used = _libraries_of(function, set())
    if "torch" in sys.modules and used != {"numpy"}:
        return sys.modules["torch"]
    return importlib.import_module(
        "numpy" if "numpy" in used or not importlib.util.find_spec("torch") else "torch"
    )


def as_plain_function(function: Any) -> Any:
    """Gives an autograd.Function, or its `apply`, the parameters of its `forward`."""
    torch = sys.modules.get("torch")
    owner: Any = getattr(function, "__self__", function)
    if not torch or torch.autograd.Function not in getattr(owner, "__mro__", ()):
        return function
    if owner is not function and function.__name__ != "apply":
        return function
    signature = inspect.signature(owner.forward)
    takes_context = owner.setup_context is torch.autograd.Function.setup_context
    parameters = list(signature.parameters.values())[takes_context:]

    @functools.wraps(owner.forward)
    def apply(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.replace(parameters=parameters).bind(*arguments, **keywords)
        bound.apply_defaults()
        return owner.apply(*bound.args)

    apply.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return apply
