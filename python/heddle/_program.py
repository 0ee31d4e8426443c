"""The heddle program that was built or installed with this package."""

import importlib.util
import os
import sys

from heddle._errors import Error


def path() -> str:
    folder = os.path.dirname(os.path.abspath(__file__))
    for prefix in (folder, os.path.dirname(os.path.dirname(folder))):
        if os.path.isfile(program := os.path.join(prefix, "bin", "heddle")):
            return program
    raise Error(f"the heddle program is not in {folder}; install the package with pip")


def environment(*, only_with_torch: bool = False) -> dict[str, str]:
    """Makes this interpreter the default one for users' scripts."""
    if only_with_torch and not importlib.util.find_spec("torch"):
        return dict(os.environ)
    return {"HEDDLE_PYTHON": sys.executable, **os.environ}
