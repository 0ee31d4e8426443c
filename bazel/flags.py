"""Turns the user's command line and environment into Bazel's command line."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
BUILDING = {"aquery", "build", "coverage", "cquery", "run", "test"}
SCHEMES = ("http://", "https://", "grpc://", "grpcs://")
GOOGLE_STORAGE = "https://storage.googleapis.com/"
STARTUP_VALUES = {"--bazelrc", "--host_jvm_args", "--output_base", "--output_user_root"}


class UsageError(Exception):
    pass


@dataclasses.dataclass
class Invocation:
    startup: list[str]
    command: str
    arguments: list[str]
    passed_on: list[str]  # From `--` on.

    @classmethod
    def parse(cls, words: list[str]) -> "Invocation":
        at = 0
        while at < len(words) and words[at].startswith("-"):
            at += 2 if words[at] in STARTUP_VALUES else 1
        dashes = words.index("--", at) if "--" in words[at:] else len(words)
        arguments: list[str] = []
        for word in words[at + 1 : dashes]:
            if arguments[-1:] in (["--config"], ["--override_repository"], ["--remote_cache"]):
                arguments[-1] += "=" + word
            else:
                arguments.append(word)
        return cls(words[:at], "".join(words[at : at + 1]), arguments, words[dashes:])

    def words(self) -> list[str]:
        return [*self.startup, *filter(None, [self.command]), *self.arguments, *self.passed_on]


def remote_cache(arguments: list[str], environment: Mapping[str, str], settings: str) -> list[str]:
    """`settings` is the text of the user's own bazelrc files."""
    address = environment.get("BAZEL_REMOTE_CACHE", "")
    is_asked_for = "--config=remote_cache" in arguments
    if address in ("", "0") and not is_asked_for:
        return []
    flags = [] if is_asked_for else ["--config=remote_cache"]
    if address.startswith("gs://"):
        address = GOOGLE_STORAGE + address.removeprefix("gs://")
    if address.startswith(SCHEMES):
        flags.append(f"--remote_cache={address}")
    elif address not in ("", "0", "1"):
        raise UsageError(f"BAZEL_REMOTE_CACHE must be 1, or begin with gs://, {', '.join(SCHEMES)}")
    elif not (
        known := [w for w in arguments + settings.split() if w.startswith("--remote_cache=")]
    ):
        raise UsageError(
            "no remote cache is named: set BAZEL_REMOTE_CACHE to its address, or put "
            "'build:remote_cache --remote_cache=ADDRESS' in user.bazelrc"
        )
    else:
        address = known[0].partition("=")[2]
    if silo := environment.get("SILO_NAME"):
        flags.append(f"--remote_default_exec_properties=cache-silo-key={silo}")
    # Credentials go to Google alone.
    if address.startswith(GOOGLE_STORAGE):
        if key := environment.get("GCLOUD_SERVICE_KEY_FILE"):
            flags.append(f"--google_credentials={Path(key).expanduser().absolute()}")
        elif not any(word.startswith("--google_credentials") for word in arguments):
            flags.append("--google_default_credentials")
    return flags


def respell_override(word: str) -> str:
    """Bazel would want a BUILD file in the folder, and the repository's canonical name."""
    name, _, folder = word.removeprefix("--override_repository=").partition("=")
    ours = [*json.loads((ROOT / "tools/pins.json").read_text()), "cuda", "python", "torch"]
    if not word.startswith("--override_repository=") or "~" in name:
        return word
    if name not in ours:
        raise UsageError(f"there is no repository {name}; there are {', '.join(ours)}")
    path = Path(folder.replace("%workspace%", str(ROOT))).expanduser().absolute()
    if not path.is_dir():
        raise UsageError(f"--override_repository: {path} is no folder")
    return f"--repo_env=HEDDLE_REPOSITORY_{name}={path}"


def complete(given: Invocation, environment: Mapping[str, str], settings: str) -> Invocation:
    arguments = [respell_override(word) for word in given.arguments]
    if given.command in BUILDING:
        arguments = remote_cache(arguments, environment, settings) + arguments
    return dataclasses.replace(given, arguments=arguments)
