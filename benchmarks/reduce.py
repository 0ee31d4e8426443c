"""Runs heddle and its peers on reduction cases, one job each, and prints a table.

Usage: python3 benchmarks/reduce.py CASES [--only NAME,..] [--peers NAME,..] [--limit SECONDS]

CASES holds a folder for each case, with a case.json of `file`, `err_msg`, and `cmd`, or for a
case built from the standard library, `stdlib_module` and `append`. The peers (shrinkray,
pysource-minimize, cvise) must be on PATH. Tokens are those of Python 3.11's tokenize, in which an
f-string is one, or of a plain C lexer. `same` says whether a fresh run of the result has the
original's exit status and exception type, and the message where the original had it.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import tokenize
from dataclasses import dataclass
from pathlib import Path

C_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\S)""", re.S
)
LAYOUT = {"COMMENT", "NL", "NEWLINE", "INDENT", "DEDENT", "ENCODING", "ENDMARKER"}


@dataclass
class Case:
    name: str
    file: str
    source: str
    message: str
    cmd: str | None

    @property
    def command(self) -> str:
        return self.cmd or f"{shlex.quote(sys.executable)} {self.file}"


def load(folder: Path) -> Case:
    spec = json.loads((folder / "case.json").read_text())
    if "stdlib_module" in spec:
        module = importlib.util.find_spec(spec["stdlib_module"])
        assert module and module.origin
        source = Path(module.origin).read_text() + "\n" + "".join(f"{x}\n" for x in spec["append"])
    else:
        source = (folder / spec["file"]).read_text()
    return Case(folder.name, spec["file"], source, spec["err_msg"], spec.get("cmd"))


def tokens(case: Case, text: str) -> int:
    if not case.cmd:
        with contextlib.suppress(SyntaxError, tokenize.TokenError):
            stream = tokenize.generate_tokens(io.StringIO(text).readline)
            return sum(tokenize.tok_name[token.type] not in LAYOUT for token in stream)
    return sum(match.group(1) is not None for match in C_TOKEN.finditer(text))


def failure(case: Case, text: str) -> tuple[int, str, bool]:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / case.file).write_text(text)
        run = subprocess.run(case.command, shell=True, cwd=folder, capture_output=True, timeout=60)
    errors = run.stderr.decode(errors="replace")
    if case.cmd:
        return run.returncode, "", case.message in errors
    last = (errors.splitlines() or [""])[-1]
    return run.returncode, last.partition(":")[0], case.message in last


def run_limited(command: list[str], folder: Path, limit: float) -> tuple[float, bool]:
    """Returns the CPU seconds that it used, and whether it finished."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=folder, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        try:
            finished = process.wait(limit) is not None
        except subprocess.TimeoutExpired:
            finished = False
            os.killpg(process.pid, signal.SIGKILL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, finished


def run_heddle(case: Case, folder: Path, arguments: argparse.Namespace) -> tuple[str, str]:
    how = ["--cmd", case.cmd] if case.cmd else ["--python", sys.executable]
    command = [
        str(arguments.heddle.resolve()),
        "reduce",
        case.file,
        "--err-msg",
        case.message,
        *how,
    ]
    command += ["-o", "out/result", "--json", "out/report.json", "--budget", str(arguments.limit)]
    (folder / "out").mkdir()
    cpu, _ = run_limited(command, folder, 2 * arguments.limit)
    report = json.loads((folder / "out/report.json").read_text())
    structural = (folder / report["structural"]).read_text()
    if arguments.show:
        print(structural, *(f"{p['name']} {p['wins']}/{p['tests']};" for p in report["passes"]))
    # Children of the fork server are not reaped by heddle, so their time is in its wall time alone.
    seconds = max(cpu, report["seconds"])
    same = failure(case, structural) == failure(case, case.source)
    return (folder / "out/result").read_text(), (
        f"{report['tests_run']} runs, {seconds:.1f} s, {report['ended']}; "
        f"structural {tokens(case, structural)} tokens, same {same}; "
        f"own time {1e3 * report['own_seconds'] / max(1, report['candidates']):.2f} ms a candidate"
    )


def run_peer(peer: str, case: Case, folder: Path, limit: float) -> tuple[str, str]:
    log = folder / "runs"
    log.touch()
    run = f"echo >>{shlex.quote(str(log))}\ntimeout 5 sh -c {shlex.quote(case.command)} 2>&1"
    script = folder / "test.sh"
    script.write_text(f"#!/bin/sh\n{run} | grep -F -- {shlex.quote(case.message)}\n")
    script.chmod(0o755)
    files = f"--timeout 10 {script} {case.file}"
    track = f"--track {shlex.quote(case.message)}"
    commands = {
        "shrinkray": f"--ui basic --parallelism 1 --formatter none --no-history {files}",
        "cvise": f"--n 1 {'' if case.cmd else '--not-c'} {files}",
        "pysource-minimize": f"--file {case.file} --write {track} -- {script}",
    }
    cpu, finished = run_limited([peer, *shlex.split(commands[peer])], folder, limit)
    ending = f"{cpu:.1f} s, done" if finished else f"stopped after {limit:.0f} s"
    return (folder / case.file).read_text(errors="replace"), f"{log.stat().st_size} runs, {ending}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--heddle", type=Path, default=Path("build/bin/heddle"))
    parser.add_argument("--only", default="")
    parser.add_argument("--peers", default="")
    parser.add_argument("--limit", type=float, default=3600, help="seconds for each run")
    parser.add_argument("--show", action="store_true", help="print the results too")
    arguments = parser.parse_args()
    for spec in sorted(arguments.cases.glob("*/case.json")):
        if arguments.only and spec.parent.name not in arguments.only.split(","):
            continue
        case = load(spec.parent)
        for tool in ["heddle", *filter(None, arguments.peers.split(","))]:
            if tool == "pysource-minimize" and case.cmd:
                continue
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                (folder / case.file).write_text(case.source)
                if tool == "heddle":
                    result, effort = run_heddle(case, folder, arguments)
                else:
                    result, effort = run_peer(tool, case, folder, arguments.limit)
            same = failure(case, result) == failure(case, case.source)
            sizes = f"{tokens(case, case.source)} to {tokens(case, result)} tokens"
            print(f"{case.name}, {tool}: {sizes}, same {same}, {effort}", flush=True)
            if arguments.show:
                print(result)


if __name__ == "__main__":
    main()
