"""Compiles this folder's C++ against the user's PyTorch, once for each installation."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import torch

from heddle._errors import Error

_FOLDER = Path(__file__).parent
_LINES_OF_A_FAILURE = 5


def _cache() -> Path:
    """The twin of CacheFolder in heddle/core/files.cc."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = Path(os.environ.get("HEDDLE_CACHE") or shared / "heddle") / "cpu_gpus"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _compile(target: Path) -> None:
    from torch.utils import cpp_extension  # Not at the top, because it is slow to import.

    draft = target.with_suffix(".part")
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        "-std=c++20",
        "-O1",
        "-shared",
        "-fPIC",
    ]
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}", f"-I{_FOLDER}"]
    command += [f"-isystem{folder}" for folder in cpp_extension.include_paths()]
    command += [f"-L{folder}" for folder in cpp_extension.library_paths()]
    command += ["-xc++", "-", "-ltorch_cpu", "-lc10", "-o", str(draft)]
    # As one unit, since most of the time goes to PyTorch's headers.
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(_FOLDER.glob("*.cc")))
    done = subprocess.run(command, input=unit, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if "error" in line] or [done.stderr]
        raise Error("\n".join([f"{command[0]} has failed:", *lines[:_LINES_OF_A_FAILURE]]))
    draft.rename(target)


def load() -> ctypes.CDLL:
    """Raises Error or OSError."""
    installation = Path(torch.__file__).resolve()
    digest = hashlib.sha256(
        f"{torch.__version__} {torch.version.git_version} {installation}".encode()
    )
    for source in sorted([*_FOLDER.glob("*.cc"), *_FOLDER.glob("*.h")]):
        digest.update(source.read_bytes())
    target = _cache() / f"{digest.hexdigest()[:32]}.so"
    if not target.exists():
        with open(target.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                _compile(target)
    return ctypes.CDLL(str(target))
