"""Packs a built tree as the wheel that `pip wheel .` would make. Equal inputs give equal bytes."""

import argparse
import base64
import hashlib
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    from pip._vendor import tomli as tomllib


def soname(library: Path) -> str:
    """The name under which the loader looks for it."""
    headers = subprocess.run(["objdump", "-p", library], capture_output=True, text=True, check=True)
    words = headers.stdout.split()
    return words[words.index("SONAME") + 1]


def describe(project: dict[str, Any], version: str, tag: str) -> dict[str, str]:
    groups = {"console_scripts": project["scripts"], **project["entry-points"]}
    notices = sorted(file for pattern in project["license-files"] for file in Path().glob(pattern))
    listed = "".join(f"License-File: {file}\n" for file in notices)
    return {
        "METADATA": f"Metadata-Version: 2.4\nName: {project['name']}\nVersion: {version}\n"
        f"Summary: {project['description']}\nRequires-Python: {project['requires-python']}\n"
        f"{listed}Description-Content-Type: text/markdown\n\n{Path(project['readme']).read_text()}",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: bazel\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in groups.items()
        ),
        **{f"licenses/{file}": file.read_text("utf-8") for file in notices},
    }


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(content)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--package", type=Path, nargs="+", help="every file of the program's tree")
    parser.add_argument("--shared", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    _, version, tag = arguments.wheel.stem.split("-", 2)
    modules = arguments.program.parents[1] / "python"
    inside = sorted(set(arguments.package) - {arguments.program})
    paths = {str(path.relative_to(modules)): path for path in inside}
    paths["heddle/bin/heddle"] = arguments.program
    paths |= {f"heddle/{soname(library)}": library for library in arguments.shared}
    files = {name: path.read_bytes() for name, path in paths.items()}

    info = f"heddle-{version}.dist-info"
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    files |= {f"{info}/{n}": text.encode() for n, text in describe(project, version, tag).items()}
    record = "".join(record_line(*entry) for entry in files.items()) + f"{info}/RECORD,,\n"
    files[f"{info}/RECORD"] = record.encode()
    with zipfile.ZipFile(arguments.wheel, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if content.startswith(b"\x7fELF") else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
