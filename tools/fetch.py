"""Downloads, checks, unpacks and patches a dependency of pins.json, for CMake and for Bazel.

Usage: python3 tools/fetch.py NAME FOLDER

Archives are kept in ~/.cache/heddle/sources. Without a network, put them there first.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

ROOT = Path(__file__).absolute().parent.parent
# pip and plain CMake run this without tools/env.sh, which names the folder for the other scripts.
ARCHIVES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "heddle" / "sources"


class FetchError(Exception):
    pass


def download(pin: dict[str, Any], folder: Path) -> None:
    if "url" in pin:
        with urllib.request.urlopen(pin["url"], timeout=60) as response:
            (folder / pin["file"]).write_bytes(response.read())
        return
    # With the hash, pip checks the archive before it runs anything in it.
    wanted = folder / "wanted.txt"
    wanted.write_text(f"{pin['pypi']} --hash=sha256:{pin['sha256']}\n")
    own = ROOT / ".deps/venv/bin/python3"
    command = [str(own) if own.exists() else sys.executable, "-m", "pip", "download", "--quiet"]
    command += ["--no-deps", "--dest", str(folder), "--requirement", str(wanted)]
    if not pin["file"].endswith(".whl"):
        command += ["--no-binary", pin["pypi"].partition("=")[0]]
    subprocess.run(command, check=True)


def verify(archive: Path, sha256: str) -> None:
    if (actual := hashlib.sha256(archive.read_bytes()).hexdigest()) != sha256:
        raise FetchError(f"{archive} has SHA-256 {actual}, not {sha256}")


def archive_of(pin: dict[str, Any]) -> Path:
    archive: Path = ARCHIVES / pin["file"]
    if not archive.exists():
        ARCHIVES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=ARCHIVES) as folder:
            try:
                download(pin, Path(folder))
            except (OSError, subprocess.CalledProcessError) as error:
                source = pin.get("url") or pin["pypi"]
                raise FetchError(
                    f"{error}\nWithout a network, save {source} as {archive}"
                ) from None
            verify(Path(folder, archive.name), pin["sha256"])
            Path(folder, archive.name).replace(archive)
    verify(archive, pin["sha256"])
    return archive


def apply_patch(patch: Path, folder: Path) -> None:
    command = ["patch", "--quiet", "-p1", "-i"] if shutil.which("patch") else ["git", "apply"]
    # Inside a checkout, git would take the patch's paths from that checkout's root.
    environment = {**os.environ, "GIT_CEILING_DIRECTORIES": str(folder.parent)}
    subprocess.run([*command, str(patch)], cwd=folder, env=environment, check=True)


def fetch(pin: dict[str, Any], folder: Path) -> None:
    """Leaves the archive's top folder as `folder`, unless that is already so."""
    patches = [ROOT / name for name in pin.get("patches", ())]
    wanted = pin["sha256"] + "".join(patch.read_text() for patch in patches)
    stamp = folder / ".pinned"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if folder.exists() and not stamp.exists():
        raise FetchError(f"{folder} is in the way")
    archive = archive_of(pin)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        shutil.unpack_archive(archive, scratch, "zip" if archive.suffix == ".whl" else None)
        (top,) = [one for one in Path(scratch).iterdir() if one.suffix != ".dist-info"]
        for patch in patches:
            apply_patch(patch, top)
        (top / stamp.name).write_text(wanted)
        shutil.rmtree(folder, ignore_errors=True)
        top.rename(folder)


if __name__ == "__main__":
    name, destination = sys.argv[1:]
    try:
        fetch(
            json.loads((ROOT / "tools/pins.json").read_text())[name], Path(destination).absolute()
        )
    except (FetchError, OSError, subprocess.CalledProcessError) as failure:
        sys.exit(f"heddle: cannot fetch {name}: {failure}")
