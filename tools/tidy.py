"""Runs clang-tidy on heddle's .cc files, and skips those that passed before.

Usage: python3 tools/tidy.py BUILD_FOLDER CACHE_FOLDER

A pass is remembered under a hash of the file, the project headers it reaches, its flags and the
configuration. The hash holds no absolute path, so other checkouts share the cache.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
PRECOMPILED = re.compile(r" -Winvalid-pch -include \S+")
# For files outside this build: the stubs of a build without CUDA, and the example kernels.
PLAIN_FLAGS = ["-std=c++20", f"-I{ROOT}", f"-isystem{ROOT}/.deps/conda/include"]
# These are compiled against the user's PyTorch, and include one another by their names alone.
AGAINST_TORCH = ROOT / "python/heddle/_launch/cpu_gpus"


@functools.cache
def torch_flags() -> list[str]:
    python = os.environ.get("HEDDLE_TEST_PYTHON") or ROOT / ".deps/python/bin/python3"
    query = "import torch.utils.cpp_extension as e; print(*e.include_paths(), sep=chr(10))"
    folders = subprocess.check_output([python, "-c", query], text=True).splitlines()
    return [f"-isystem{folder}" for folder in folders]


@functools.cache
def reached_from(path: Path) -> frozenset[Path]:
    folder = AGAINST_TORCH if path.parent == AGAINST_TORCH else ROOT
    headers = (folder / name for name in INCLUDE.findall(path.read_text()))
    return frozenset({path}).union(*(reached_from(h) for h in headers if h.exists()))


def passes(source: Path, command: str | None, build_dir: Path, cache: Path) -> bool:
    flags = re.sub(r" -(Werror|O\d)\b", "", (command or "").replace(str(ROOT), ""))
    digest = hashlib.sha256(flags.encode())
    for path in [ROOT / ".clang-tidy", ROOT / "tools/linters.txt", *sorted(reached_from(source))]:
        digest.update(path.read_bytes())
    stamp = cache / digest.hexdigest()
    if stamp.exists():
        return True
    how = ["-p", str(build_dir), "--extra-arg=-Wno-error"] if command else ["--", *PLAIN_FLAGS]
    if source.parent == AGAINST_TORCH:
        how += torch_flags()
    result = subprocess.run(
        ["clang-tidy", "--quiet", str(source), *how], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main(build: Path, cache: Path) -> int:
    # clang cannot read the build's precompiled header, so it gets commands without that.
    database = PRECOMPILED.sub("", (build / "compile_commands.json").read_text())
    build_dir = build / "tidy"
    build_dir.mkdir(exist_ok=True)
    (build_dir / "compile_commands.json").write_text(database)
    entries = json.loads(database)
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    sources = [
        source
        for folder in ("heddle", "tests", "examples", "benchmarks", AGAINST_TORCH)
        for source in sorted((ROOT / folder).rglob("*.cc"))
        # These need headers that the machine lacks if the build leaves them out.
        if source in commands or source.parent.name not in ("cuda", "benchmarks")
    ]
    cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda s: passes(s, commands.get(s), build_dir, cache), sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
