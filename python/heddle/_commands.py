"""The commands as functions. Those that run a user's files do so in the heddle program."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from heddle import _arrays, _program
from heddle._errors import Error, UsageError

File = str | os.PathLike[str]


class Report(Mapping[str, Any]):
    """A command's JSON report, as in `report["findings"]`. `str(report)` is its text.

    `report.ok` says whether the command would exit with 0: no fault was found, or for `fix` and
    `reduce`, the work was done. It is also the report's truth, so `assert report, report` works.
    `report.status` is the exit status, which tells a fault (1) from no verdict (2).
    """

    def __init__(self, status: int, text: str, fields: Mapping[str, Any]) -> None:
        self.status = status
        self.ok = status == 0
        self._text, self._fields = text, fields

    def __getitem__(self, field: str) -> Any:
        return self._fields[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self._text


def flags(options: Mapping[str, Any], between_words: str) -> Iterator[str]:
    for name, given in options.items():
        flag = ("-" if len(name) == 1 else "--") + name.replace("_", between_words)
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, Mapping):
                value = ",".join(f"{key}={size:d}" for key, size in value.items())
            if value is True:
                yield flag
            elif value is not None and value is not False and value != "":
                yield f"{flag}{'=' if len(name) > 1 else ''}{value}"


def run(
    command: str,
    files: Sequence[File],
    options: Mapping[str, Any],
    rest: Sequence[str] = (),
    functions: Sequence[Any] = (),
    maker: Any = None,
) -> Report:
    """`functions` are a kernel and a reference, or None, for this process to run when asked."""
    names = [os.path.join(".", f) if os.fspath(f).startswith("-") else os.fspath(f) for f in files]
    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ends = [
            [stack.enter_context(end) for end in socket.socketpair()] if f is not None else []
            for f in functions
        ]
        theirs = [pair[1].fileno() if pair else -1 for pair in ends]
        words = [_program.path(), *command.split(), *names, "--json", str(folder / "json")]
        # The plotter has nvloom's flags, such as --plot_size.
        words += flags(options, "_" if command == "fabric plot" else "-")
        environment = _program.environment() | {
            "HEDDLE_INTERNAL_SOCKETS": " ".join(map(str, theirs)),
            "HEDDLE_INTERNAL_ERROR_FILE": str(folder / "error"),
        }
        process = stack.enter_context(
            subprocess.Popen(
                [*words, *(["--", *rest] if rest else [])],
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(open(folder / "text", "wb")),
                stderr=stack.enter_context(open(folder / "log", "wb")),
                env=environment,
                pass_fds=[end for end in theirs if end >= 0],
            )
        )
        stack.callback(process.terminate)  # It ends its own children.
        if ends:
            from heddle._check.worker import serve_functions

            for pair in filter(None, ends):
                pair[1].close()
            serve_functions(
                {pair[0]: f for pair, f in zip(ends, functions, strict=True) if pair}, maker
            )
        status = process.wait()
        if (folder / "error").exists():
            reason = (folder / "error").read_text(errors="replace").strip()
            # Another status means that a signal has interrupted it.
            raise UsageError(reason) if status == 2 else Error(reason)
        text, log = ((folder / name).read_text(errors="replace") for name in ("text", "log"))
        if (folder / "json").exists():
            # `launch` leaves standard output to the job, and reports on standard error.
            text += log if command == "launch" else ""
            return Report(status, text, json.loads((folder / "json").read_bytes()))
    raise Error(f"heddle {command} ended with status {status}: {log.strip()}")


def label(function: Any) -> str:
    file = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None) or ""
    name = getattr(function, "__name__", type(function).__name__)
    return f"{os.path.relpath(file) if file.endswith('.py') else 'caller.py'}:{name}"


def check(
    kernel: File | Callable[..., Any] | None = None,
    *,
    reference: str | Callable[..., Any] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    make_inputs: str | Callable[..., Any] | None = None,
    **options: Any,
) -> Report:
    """Runs `heddle check` on a function, on a kernel's file, or on heddle's own kernel.

    Here and in the other commands, a keyword is a flag: `check("a.cu", op="mha", mesh="2x4",
    shape={"seq": 100}, thorough=True)`. A list repeats its flag. Being unable to check raises
    UsageError.

    A function is run in this process, so its crash or hang is the caller's; "file.py:function" is
    run in a child. In place of `op` it may have a `reference`, with `arg=["x[tokens,dim]", ...]`.
    `vary={"num_warps": [1, 4]}` names the setting that flips the verdict.
    """
    functions = [one if callable(one) else None for one in (kernel, reference)]
    options["reference"] = label(reference) if callable(reference) else reference
    maker = make_inputs if callable(make_inputs) else None
    if maker and not callable(reference):
        raise UsageError("make_inputs can be a function only if the reference is one too")
    options["make_inputs"] = label(maker) if maker else make_inputs
    options["vary"] = [
        f"{name}={','.join(map(str, values))}" for name, values in (vary or {}).items()
    ]
    files = [label(kernel)] if callable(kernel) else [] if kernel is None else [kernel]
    return run("check", files, options, (), functions if functions != [None, None] else (), maker)


def fix(kernel: File, **options: Any) -> Report:
    """Runs `heddle fix`. The report has `fixed` and `patch`; `output=` names the repaired file."""
    return run("fix", [kernel], options)


def reduce(source: File, *, output: File, arguments: Sequence[str] = (), **options: Any) -> Report:
    """Runs `heddle reduce`, which executes mutated copies of `source` with these `arguments`."""
    return run("reduce", [source], {"output": output, **options}, arguments)


def fabric(
    action: Literal["diagnose", "compare", "plot"] | None = None, *paths: File, **options: Any
) -> Report:
    """Runs `heddle fabric`, as in `fabric(simulate=72, fault="gpu=17:0.94")`.

    With an action it reads saved results, as in `fabric("diagnose", "node.log", expect=370)`.
    """
    return run(f"fabric {action}" if action else "fabric", paths, options)


def launch(script: File, *arguments: str, **options: Any) -> Report:
    """Runs `heddle launch`, as in `launch("train.py", "--lr=3e-4", n=8, check="all")`.

    The report has `fault` and `warnings`. Its text begins with what the job has printed.
    """
    return run("launch", [], options, [os.fspath(script), *arguments])


def mesh(mesh: str, shape: Sequence[int], placements: str, **options: Any) -> Report:
    """Runs `heddle mesh`, as in `mesh("2x4", (10, 7), "S0,S1", to="R,R")`."""
    sizes = f"[{','.join(map(str, shape))}]"
    return run("mesh", [], {"mesh": mesh, "shape": sizes, "placements": placements, **options})


def info() -> Report:
    """Runs `heddle info`. The report has `devices` and `features`."""
    return run("info", [], {})


def triage(*paths: File, **options: Any) -> Report:
    """Runs `heddle triage` on dumps and logs. The report has `fault` and `stragglers`."""
    return run("triage", paths, options)


def forecast(script: File, *arguments: str, **options: Any) -> Report:
    """Runs `heddle forecast`, as in `forecast("train.py", "--tp=4", nnodes=64, n=8)`.

    The report has `memory` and `step`. It is true if the job fits.
    """
    return run("forecast", [], options, [os.fspath(script), *arguments])


def diff(
    actual: Any,
    expected: Any,
    *,
    axes: str | None = None,
    dtype: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
) -> Report:
    """Finds where and how two arrays differ, or two files or folders as for `heddle diff`.

    `axes` names the dims, as in "batch,head,token,dim". `dtype` is the arithmetic behind the
    values, if coarser than their type. Without `atol` and `rtol` the tolerance follows the data.
    """
    if isinstance(actual, str | os.PathLike) and isinstance(expected, str | os.PathLike):
        options = {"axes": axes, "dtype": dtype, "atol": atol, "rtol": rtol}
        return run("diff", [actual, expected], options)
    if not all(limit is None or limit >= 0 for limit in (atol, rtol)):
        raise UsageError("atol and rtol must not be negative")
    text, written = _arrays.native().diff(
        _arrays.borrow(actual), _arrays.borrow(expected), axes or "", dtype or "", atol, rtol
    )
    fields = json.loads(written)
    return Report(0 if fields["verdict"] == "pass" else 1, text, fields)


def assert_close(actual: Any, expected: Any, **options: Any) -> None:
    """Raises AssertionError, with the located report as its message, unless `diff` passes."""
    __tracebackhide__ = True
    report = diff(actual, expected, **options)
    if not report:
        raise AssertionError(str(report))
