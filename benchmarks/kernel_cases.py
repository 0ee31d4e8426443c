"""Runs `heddle check` and `heddle fix` on labelled kernels, and prints each outcome and the totals.

Usage: python3 benchmarks/kernel_cases.py CASES cpu|cuda [--fix] [--jobs N]

CASES holds the kernels and cases.jsonl, whose lines have `file`, `op`, `device` and `faults`, a
list of `kind`s. Compiling is done once beforehand, and is not in the times of `check`.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def run(arguments: argparse.Namespace, *words: object) -> tuple[Any, float]:
    start = time.perf_counter()
    command = [str(word) for word in (arguments.heddle, *words, "--json", "-", "--quiet")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return json.loads(done.stdout or "{}") or {"error": done.stderr}, time.perf_counter() - start


def judge(arguments: argparse.Namespace, case: dict[str, Any]) -> dict[str, Any]:
    kernel = [arguments.cases / case["file"], "--op", case["op"]]
    kinds = [fault["kind"] for fault in case["faults"]]
    outcome: dict[str, Any] = {"kinds": kinds}
    if arguments.fix and kinds:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder) / case["file"]
            report, outcome["fix"] = run(
                arguments, "fix", *kernel, "-o", out, "--budget", arguments.budget
            )
        outcome["fixed"] = report.get("fixed", False)
        changed = [x for x in report.get("patch", "").splitlines()[2:] if x[0] in "+-"]
        note = f"fixed {outcome['fixed']} in {outcome['fix']:.0f} s" + "".join(
            f"\n    {x}" for x in changed
        )
    else:
        run(arguments, "check", *kernel, "--timeout", "1e-9")
        report, outcome["check"] = run(arguments, "check", *kernel)
        note = f"{outcome['check']:.1f} s"
    outcome["causes"] = [finding["cause"] for finding in report.get("findings", [])]
    print(case["file"], kinds, "->", outcome["causes"], report.get("error", note), flush=True)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--heddle", default="build/bin/heddle")
    parser.add_argument("--fix", action="store_true")
    parser.add_argument("--budget", default="120", help="seconds for each repair")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    cases = map(json.loads, (arguments.cases / "cases.jsonl").read_text().splitlines())
    with ThreadPoolExecutor(arguments.jobs) as pool:
        chosen = [case for case in cases if case["device"] == arguments.device]
        outcomes = list(pool.map(lambda case: judge(arguments, case), chosen))
    faulty = [o for o in outcomes if o["kinds"]]
    firsts = [(o["causes"][0], o["kinds"]) for o in faulty if o["causes"]]
    print(
        f"caught {len(firsts)} of {len(faulty)};",
        f"first cause right {sum(c in k for c, k in firsts)},",
        f"unknown {sum(c == 'unknown' for c, _ in firsts)};",
        f"false alarms {sum(bool(o['causes']) for o in outcomes if not o['kinds'])};",
        f"repaired {sum(o.get('fixed', 0) for o in faulty)}" if arguments.fix else "",
    )
    for step in ("check", "fix"):
        if times := [o[step] for o in outcomes if step in o]:
            print(f"{step}: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")


if __name__ == "__main__":
    main()
