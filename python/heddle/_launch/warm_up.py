"""Importing this imports, once and before the ranks part, what each would spend seconds on."""

import ast
import contextlib
import importlib
import importlib.util
import os
import re
import sys

from heddle._backend import core

# Others may look at the rank or start threads as they load.
SAFE_PACKAGES = ("torch", "numpy")
# Optimizers and parallel wrappers import the compiler on first use.
USES_THE_COMPILER = re.compile(rb"optim|compile|Parallel|checkpoint|DTensor|fully_shard")


def imports_of(script: str) -> tuple[list[str], bool]:
    """The script's modules that are safe to import early, and whether it may need the compiler."""
    try:
        with open(script, "rb") as file:
            source = file.read()
        nodes = list(ast.walk(ast.parse(source)))
    except (OSError, SyntaxError, ValueError):
        return [], True
    names = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    packages = {name.partition(".")[0] for name in names}
    has_more_code = packages - set(SAFE_PACKAGES) - sys.stdlib_module_names
    safe = [name for name in names if name.partition(".")[0] in SAFE_PACKAGES]
    return safe, bool(has_more_code or USES_THE_COMPILER.search(source))


def warm_up(script: str) -> None:
    core.library()
    importlib.import_module("heddle._launch.runner")
    if not importlib.util.find_spec("torch"):
        return
    # Not at the top, because they import PyTorch.
    from heddle import _torch_internals
    from heddle._launch import patches
    from heddle._launch.cpu_gpus import setup as cpu_gpus

    cpu_gpus.install()
    patches.install()
    modules, uses_the_compiler = imports_of(script)
    if uses_the_compiler:
        modules.append(_torch_internals.COMPILER_MODULE)
    for name in ["heddle._launch.torch_setup", *modules]:
        with contextlib.suppress(Exception):  # The script will meet the same error, if it matters.
            importlib.import_module(name)
    _torch_internals.hide_from_compiler()  # The ranks cannot find what the server has frozen.


warm_up(os.environ.pop("HEDDLE_SCRIPT", ""))
