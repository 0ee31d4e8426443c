"""Stands in for the modules that Bazel itself asks for, so that it needs no registry.

heddle uses only Bazel's native C++ and shell rules, so nearly all of them can be empty.
"""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

EMPTY = (
    "apple_support",
    "buildozer",
    "protobuf",
    "rules_java",
    "rules_license",
    "rules_proto",
    "rules_python",
    "zlib",
)
CC_RULES = ("cc_library", "cc_toolchain", "cc_toolchain_suite")
HOST_PLATFORM = (
    'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")\n'
)


def _copy_platforms(bazel: list[str], version: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as workspace:
        Path(workspace, "WORKSPACE").touch()
        Path(workspace, ".bazelversion").write_text(version)
        startup = ["--batch", "--ignore_all_rc_files", f"--output_base={workspace}/out"]
        info = [*bazel, *startup, "info", "--noenable_bzlmod", "install_base"]
        result = subprocess.run(info, cwd=workspace, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise OSError(f"{bazel[0]} does not start:\n{result.stderr}")
    shutil.copytree(Path(result.stdout.strip(), "platforms"), folder, copy_function=shutil.copyfile)


def settings(bazel: list[str], version: str, cache: Path) -> Path:
    """Makes the modules once, and returns a bazelrc that names them and the disk cache."""
    home = cache / f"bazel-modules-{version}"
    if not home.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            made = Path(scratch, "modules")
            _copy_platforms(bazel, version, made / "platforms")
            lines = [
                f"common --disk_cache={shlex.quote(str(cache / 'bazel-disk'))}",
                "common --experimental_disk_cache_gc_max_size=5G",
            ]
            for name in (*EMPTY, "platforms", "rules_cc"):
                (made / name).mkdir(exist_ok=True)
                rest = HOST_PLATFORM if name == "platforms" else ""
                (made / name / "MODULE.bazel").write_text(f'module(name = "{name}")\n{rest}')
                lines.append(f"common --override_module={name}={shlex.quote(str(home / name))}")
            (made / "rules_cc/cc").mkdir()
            (made / "rules_cc/cc/BUILD").touch()
            (made / "rules_cc/cc/defs.bzl").write_text(
                "".join(f"def {rule}(**given):\n    native.{rule}(**given)\n" for rule in CC_RULES)
            )
            (made / "bazelrc").write_text("\n".join(lines) + "\n")
            if not home.exists():
                made.rename(home)
    return home / "bazelrc"
