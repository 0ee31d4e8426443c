"""Checks KernelBench's problems with two answers each: the problem's own model, and zeros.

Usage: python3 benchmarks/kernel_bench.py FOLDER... [--sample N] [--jobs N] [--answers own zeros]

The folders hold the problems, as KernelBench/level1 does. `heddle` must be on PATH.
"""

import argparse
import collections
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ANSWERS = {
    "own": "class ModelNew(Model):\n    pass\n",
    "zeros": (
        "class ModelNew(Model):\n"
        "    def forward(self, *inputs):\n"
        "        return torch.zeros_like(super().forward(*inputs))\n"
    ),
}
VERDICTS = {0: "pass", 1: "fail", 2: "no verdict"}


def check(problem: Path, answer: str, timeout: float) -> tuple[str, str]:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "answer.py")
        file.write_text(f"{problem.read_text()}\n\n{ANSWERS[answer]}")
        command = ["heddle", "check", str(file), "--problem", str(problem)]
        try:
            run = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
            verdict, text = VERDICTS.get(run.returncode, "crash"), run.stdout + run.stderr
        except subprocess.TimeoutExpired:
            verdict, text = "out of time", ""
    is_expected = verdict == ("pass" if answer == "own" else "fail")
    line = f"{problem.parent.name}/{problem.stem}, {answer}: {verdict}"
    print(f"{line} in {time.monotonic() - start:.0f} s", "" if is_expected else text, flush=True)
    return answer, verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sample", type=int, help="so many problems, which --seed picks")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=300)
    parser.add_argument("--answers", nargs="+", choices=ANSWERS, default=list(ANSWERS))
    options = parser.parse_args()
    problems = [one for folder in options.folders for one in sorted(folder.glob("*.py"))]
    if options.sample:
        problems = random.Random(options.seed).sample(problems, options.sample)
    runs = [
        (problem, answer, options.timeout) for problem in problems for answer in options.answers
    ]
    with ThreadPoolExecutor(options.jobs) as pool:
        totals = collections.Counter(pool.map(lambda run: check(*run), runs))
    for (answer, verdict), count in sorted(totals.items()):
        print(f"{answer}: {verdict} for {count} of {len(problems)}")


if __name__ == "__main__":
    main()
