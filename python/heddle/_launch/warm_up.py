"""Importing this imports, once and before the ranks part, what each would spend seconds on."""

import ast
import contextlib
import importlib
import os
import re
import sys

from heddle._backend import core

# Others may look at the rank or start threads as they load.
SAFE_PACKAGES = ("torch", "numpy")
# Optimizers and parallel wrappers import the compiler on first use.
USES_THE_COMPILER = re.compile(rb"optim|compile|Parallel|checkpoint|DTensor|fully_shard")


def modules_for(script: str) -> list[str]:
    try:
        with open(script, "rb") as file:
            source = file.read()
        nodes = list(ast.walk(ast.parse(source)))
    except (OSError, SyntaxError, ValueError):
        return ["torch._dynamo"]
    names = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    packages = {name.partition(".")[0] for name in names}
    has_more_code = packages - set(SAFE_PACKAGES) - sys.stdlib_module_names
    safe = [name for name in names if name.partition(".")[0] in SAFE_PACKAGES]
    return safe + ["torch._dynamo"] * bool(has_more_code or USES_THE_COMPILER.search(source))


core.library()
for name in ["heddle._launch.rank", *modules_for(os.environ.pop("HEDDLE_SCRIPT", ""))]:
    with contextlib.suppress(Exception):  # The script will meet the same error, if it matters.
        importlib.import_module(name)
