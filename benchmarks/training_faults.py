"""Scores `heddle diff` on small jobs that each have a fault from a public report.

Usage: python3 benchmarks/training_faults.py JOB.py... [--keep FOLDER]

Each job is recorded on one rank, on its RANKS, and there with --fault. Its CULPRIT matches the
module, parameter or quantity that the first finding should name. `heddle` must be on PATH.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any


def constant(job: Path, name: str) -> str:
    found = re.search(rf'^{name} = r?"?(.*?)"?$', job.read_text(), re.MULTILINE)
    assert found, f"{job} has no {name}"
    return found[1]


def heddle(folder: Path, *words: object) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    command = ["heddle", *map(str, words)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def compare(job: Path, folder: Path) -> dict[str, Any]:
    """For "twin" and "fault": the status, the first finding or None, and the text."""
    ranks, outcomes = constant(job, "RANKS"), {}
    for name, count, flags in (
        ("one", "1", []),
        ("twin", ranks, []),
        ("fault", ranks, ["--fault"]),
    ):
        run = heddle(
            folder, "launch", "-n", count, "--device", "cpu", "--record", name, job, *flags
        )
        assert run.returncode == 0, run.stderr
    for name in ("twin", "fault"):
        run = heddle(folder, "diff", name, "one", "--json", f"{name}.json")
        report = json.loads((folder / f"{name}.json").read_text()) if run.returncode == 1 else None
        outcomes[name] = run.returncode, report and report["findings"][0], run.stdout + run.stderr
    return outcomes


def is_culprit(job: Path, finding: dict[str, Any]) -> bool:
    pattern, name = constant(job, "CULPRIT"), f"{finding.get('module')}.{finding.get('tensor')}"
    is_named = "module" in finding and re.match(rf"({pattern})\b", name)
    return bool(is_named or re.fullmatch(pattern, finding.get("quantity", "")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", type=lambda text: Path(text).absolute())
    parser.add_argument("--keep", type=Path, help="a folder for the recordings")
    options = parser.parse_args()
    jobs = [job for job in options.jobs if "\nCULPRIT = " in job.read_text()]
    totals: collections.Counter[str] = collections.Counter()
    for job in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / job.stem
            folder.mkdir(parents=True, exist_ok=True)
            outcomes = compare(job, folder)
        twin, finding = outcomes["twin"][0], outcomes["fault"][1]
        is_right = bool(finding) and is_culprit(job, finding)
        facts = {"found": finding, "right": is_right, "alarms": twin == 1, "untold": twin == 2}
        totals.update(name for name, holds in facts.items() if holds)
        verdict = f"{finding['cause']}: {finding['summary']}" if finding else outcomes["fault"][2]
        print(f"{job.stem}: {'right' if is_right else 'WRONG'}, {verdict}", flush=True)
        if twin:
            print(f"{job.stem}: its twin gives {twin}\n{outcomes['twin'][2]}")
    print(
        f"Of {len(jobs)}, {totals['found']} are found, {totals['right']} with their culprit.",
        f"{totals['alarms']} twins raised an alarm, and {totals['untold']} got no verdict.",
    )


if __name__ == "__main__":
    main()
