"""Downloads, checks, unpacks and patches a dependency of pins.json, for CMake and for Bazel.

Usage: python3 tools/fetch.py NAME FOLDER

Archives are kept in ~/.cache/heddle/sources. Without a network, put them there first.

A pin has `url` or `pypi`, the archive's name as `file`, and its `sha256`. It may also have:
  patches   what to apply to the sources;
  keep      the only files that the build needs, which then lie directly in FOLDER;
  debian    packages that may hold those files, which come before the URL where there is apt;
  platform  that of the wheel, if it is taken on every machine for the sake of a header.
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
    if "platform" in pin:
        command += ["--only-binary", ":all:", "--platform", pin["platform"]]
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


def download_debian_package(package: str, folder: Path) -> None:
    """It needs no root and installs nothing. apt checks the distribution's signature."""

    def apt(*words: str) -> "subprocess.CompletedProcess[str]":
        command = ["apt-get", "--quiet", *words]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    if apt("download", package).returncode == 0:
        return
    # The system's package lists are missing or stale, and only root may update those.
    (folder / "lists/partial").mkdir(parents=True)
    own_lists = [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
    # Its status does not matter: it also fails if some unrelated repository is out of reach.
    apt(*own_lists, "update")
    result = apt(*own_lists, "download", package)
    if result.returncode != 0:
        raise FetchError(result.stderr.strip())


def debian_archive_of(package: str) -> Path:
    archive = ARCHIVES / f"{package}.deb"
    if not archive.exists():
        ARCHIVES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=ARCHIVES) as folder:
            download_debian_package(package, Path(folder))
            (downloaded,) = Path(folder).glob("*.deb")
            downloaded.replace(archive)
    return archive


def find_file(name: str, tree: Path) -> "Path | None":
    """The least deeply nested file of that name."""
    return min(tree.rglob(name), key=lambda path: len(path.parts), default=None)


def unpack_from_debian(pin: dict[str, Any], tree: Path) -> None:
    # Which of the packages holds the files depends on the distribution's release.
    for package in pin["debian"]:
        subprocess.run(["dpkg-deb", "--extract", debian_archive_of(package), tree], check=True)
        if all(find_file(name, tree) for name in pin["keep"]):
            return
    raise FetchError(f"{', '.join(pin['keep'])} is not in {', '.join(pin['debian'])}")


def unpack(pin: dict[str, Any], tree: Path) -> None:
    if "debian" in pin and shutil.which("apt-get") and not (ARCHIVES / pin["file"]).exists():
        try:
            unpack_from_debian(pin, tree)
            return
        except FetchError as error:
            print(f"heddle: apt failed ({error}); trying {pin['url']}", file=sys.stderr)
            shutil.rmtree(tree, ignore_errors=True)
    archive = archive_of(pin)
    shutil.unpack_archive(archive, tree, "zip" if archive.suffix == ".whl" else None)


def collect_files(names: list[str], tree: Path, folder: Path) -> None:
    folder.mkdir()
    for name in names:
        file = find_file(name, tree)
        if file is None:
            raise FetchError(f"the archive has no {name}")
        shutil.copyfile(file, folder / name)


def fetch(pin: dict[str, Any], folder: Path) -> None:
    """Leaves the files to keep, or else the archive's top folder, as `folder`."""
    patches = [ROOT / name for name in pin.get("patches", ())]
    keep = pin.get("keep", [])
    wanted = pin["sha256"] + " ".join(keep) + "".join(patch.read_text() for patch in patches)
    stamp = folder / ".pinned"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if folder.exists() and not stamp.exists():
        raise FetchError(f"{folder} is in the way")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        tree = Path(scratch, "unpacked")
        unpack(pin, tree)
        if keep:
            top = Path(scratch, "kept")
            collect_files(keep, tree, top)
        else:
            (top,) = [one for one in tree.iterdir() if one.suffix != ".dist-info"]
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
