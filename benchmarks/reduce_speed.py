"""Measures the reducer's own speed: tests a second by back end, and time against input size.

Usage: python3 benchmarks/reduce_speed.py [PYTHON WITH TORCH]
"""

import json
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
    source = "import torch  # heddle: keep\n" + source
    for backend in ("runner", "subproc"):
        flags = ["--python", python, "--backend", backend, "--budget", "30"]
        report = reduce(source, "q on rank 0 has 240 columns", *flags)
        rate = report["tests_run"] / report["seconds"]
        print(f"with torch, {report['backend']}: {rate:.2f} tests a second, start-up included")


if __name__ == "__main__":
    main()
