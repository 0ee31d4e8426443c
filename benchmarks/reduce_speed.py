"""Measures the reducer's own speed: tests a second by back end, time against input size, and the
cost of confinement.

Usage: python3 benchmarks/reduce_speed.py [PYTHON WITH TORCH]
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HEDDLE = Path("build/bin/heddle").resolve()


def reduce(source: str, message: str, *flags: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "input.py").write_text(source)
        command = [str(HEDDLE), "reduce", "input.py", "--err-msg", message, "-o", "out.py", *flags]
        return json.loads(subprocess.check_output([*command, "--json", "-", "-q"], cwd=folder))


def program(functions: int) -> str:
    """Every function runs, and one in the middle fails."""
    text = "".join(
        f"def step_{i}(x):\n    parts = [x + k * {i} for k in range(3)]\n"
        f"    return sum(parts) // {int(i != functions // 2)}\n\n"
        for i in range(functions)
    )
    return text + "".join(f"print(step_{i}({i}))\n" for i in range(functions))


def confinement(name: str, source: str, message: str, rounds: int, *flags: str) -> None:
    """The same reduction with and without confinement, in turns."""
    rates: list[list[float]] = [[], []]
    for _ in range(rounds):
        for side, more in zip(rates, ([], ["--unconfined"]), strict=True):
            report = reduce(source, message, *flags, *more)
            side.append(report["tests_run"] / report["seconds"])
    confined, free = map(statistics.median, rates)
    # A machine's speed drifts, so each run is set against the one beside it.
    costs = [100 * (1 - one / other) for one, other in zip(*rates, strict=True)]
    low, middle, high = statistics.quantiles(costs)
    print(
        f"{name}: {confined:.1f} tests a second confined, {free:.1f} unconfined, "
        f"a cost of {middle:.1f}% (quartiles {low:.1f} and {high:.1f})"
    )


def main() -> None:
    for functions in (50, 500, 5400):
        report = reduce(program(functions), "ZeroDivisionError")
        print(
            f"{report['bytes_before']} to {report['bytes_after']} bytes: "
            f"{report['tests_run']} tests in {report['seconds']:.1f} s, "
            f"of which heddle's own {report['own_seconds']:.2f} s, or "
            f"{1e3 * report['own_seconds'] / report['candidates']:.1f} ms a candidate"
        )
    python = sys.argv[1] if len(sys.argv) > 1 else sys.executable
    source = Path("examples/reduce/shard_plan.py").read_text()
    message = "q on rank 0 has 240 columns"
    confinement("plain Python", source, message, 15, "--python", python)
    with tempfile.TemporaryDirectory() as logs:
        # Unconfined candidates really write this file, so the line must not be mutated.
        write = f"print(file=__import__('io').open('{logs}/log', 'w'))  # heddle: keep\n"
        confinement("writing a log", write + source, message, 15, "--python", python)
    source = "import torch  # heddle: keep\n" + source
    confinement("with torch", source, message, 3, "--python", python)
    for backend in ("runner", "subproc"):
        flags = ["--python", python, "--backend", backend, "--budget", "30"]
        report = reduce(source, message, *flags)
        rate = report["tests_run"] / report["seconds"]
        print(f"with torch, {report['backend']}: {rate:.2f} tests a second, start-up included")


if __name__ == "__main__":
    main()
