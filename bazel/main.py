"""What tools/bazel runs, with the pinned Bazel and the cache folder as its first arguments."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import flags
import modules
from flags import ROOT, Invocation


def find_bazel(program: str) -> list[str]:
    """conda's `bazel` is a script that splits arguments at spaces, so this does its work."""
    real = Path(program).resolve().with_name("bazel-real")
    prefix = real.parent.parent
    if not (real.exists() and (prefix / "conda-meta").exists()):
        return [program]
    os.environ["JAVA_HOME"] = str(prefix / "lib/jvm")
    return [str(real), f"--output_user_root={prefix}/share/bazel"]


def ask(bazel: list[str], given: Invocation, command: str, *arguments: str) -> str:
    words = Invocation(given.startup, command, list(arguments), []).words()
    return subprocess.run([*bazel, *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def write_compile_commands(bazel: list[str], given: Invocation) -> None:
    ask(bazel, given, "build", *given.arguments, "//heddle/pyhost:scripts")
    query = 'mnemonic("CppCompile", //...)'
    graph = json.loads(ask(bazel, given, "aquery", *given.arguments, "--output=jsonproto", query))
    external = ask(bazel, given, "info", "output_base").strip() + "/external/"
    entries = {}
    for action in graph["actions"]:
        words = [
            external + word.removeprefix("external/") if word.startswith("external/") else word
            for word in action["arguments"]
            if word != "-fno-canonical-system-headers"  # clang refuses it.
        ]
        source = words[words.index("-c") + 1]
        entries[source] = {"directory": str(ROOT), "file": source, "arguments": words}
    scratch = ROOT / "compile_commands.json.new"
    scratch.write_text(json.dumps(list(entries.values()), indent=1))
    scratch.replace(ROOT / "compile_commands.json")
    print(f"heddle: compile_commands.json has {len(entries)} files", file=sys.stderr)


def report_coverage(bazel: list[str], given: Invocation) -> None:
    subprocess.run([*bazel, *given.words()], check=True)
    report = ROOT / "bazel-out/_coverage/_coverage_report.dat"
    command = ["genhtml", "--quiet", "--no-function-coverage", "-o", "build/coverage", str(report)]
    subprocess.run(command, cwd=ROOT, check=True)
    lines = report.read_text().splitlines()
    ran, total = (sum(int(x[3:]) for x in lines if x.startswith(key)) for key in ("LH:", "LF:"))
    print(f"heddle: {ran} of {total} lines ran ({ran / total:.1%}); see build/coverage/index.html")


def main(program: str, cache: str, *words: str) -> None:
    given = Invocation.parse(list(words))
    own_files = (ROOT / "user.bazelrc", Path.home() / ".bazelrc")
    settings = "\n".join(
        line.partition("#")[0]
        for file in own_files
        if file.exists()
        for line in file.read_text().splitlines()
    )
    given = flags.complete(given, os.environ, settings)
    bazel = find_bazel(program)
    if not given.command and given.startup == ["--version"]:
        os.execv(bazel[0], [bazel[0], "--version"])
    version = (ROOT / ".bazelversion").read_text().strip()
    generated = modules.settings(bazel, version, Path(cache))
    # The user's files come after the generated one, and so can change the disk cache.
    files = [generated, *(file for file in own_files if file.exists())]
    startup = ["--nohome_rc", *(f"--bazelrc={file}" for file in files), *given.startup]
    given = dataclasses.replace(given, startup=startup)
    if given.command == "compile-commands":
        write_compile_commands(bazel, given)
    elif given.command == "coverage":
        report_coverage(bazel, given)
    else:
        os.execv(bazel[0], [*bazel, *given.words()])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
    except (flags.UsageError, OSError) as error:
        print(f"heddle: {error}", file=sys.stderr)
        sys.exit(2)
