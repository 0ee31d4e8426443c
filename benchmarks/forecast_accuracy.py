"""Compares `heddle forecast` with real runs, and its dry runs with what it measures on a GPU.

Usage: python3 benchmarks/forecast_accuracy.py real|measured|modelled RESULTS.json [--only N ...]
       python3 benchmarks/forecast_accuracy.py table RESULTS.json

Each of the first three adds a column to the file. `real` runs all ranks under `heddle launch`, and
like `measured` it needs an H100. The jobs need transformers.
"""

import collections
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time
from typing import Any

from launching import new_parser

JOB = str(pathlib.Path(__file__).with_name("forecast_job.py"))
JOBS_IMPORTING_AT_ONCE = 4
# The ranks, whether all of them fit one GPU together, and the job's arguments.
CONFIGURATIONS = [
    (1, True, "decoder --size 150M --batch 32"),
    (4, False, "decoder --size 150M --batch 16 --tp 2"),
    (2, True, "decoder --size 1B --batch 4"),
    (2, True, "decoder --size 1B --batch 4 --seq 4096 --pp 2"),
    (2, True, "decoder --size 1B --seq 16384 --cp 2 --checkpoint"),
    (2, True, "decoder --size 1B --batch 4 --compile"),
    (128, False, "decoder --size 8B --seq 8192 --checkpoint"),
    (8, False, "decoder --size 8B --seq 8192 --batch 2"),
    (2, True, "gpt2 --batch 16"),
    (1, True, "gpt2 --precision f32"),
    (2, True, "bert-large --batch 24 --seq 512"),
    (1, True, "llama-1b --batch 4 --seq 2048 --precision bf16"),
    (1, False, "llama-1b --batch 16 --seq 2048"),
    (64, False, "mistral-7b --fsdp --checkpoint --batch 2 --seq 4096"),
    (1, True, "gpt2-large --precision tf32 --checkpoint"),
    (2, True, "vit-large --batch 64"),
    (1, True, "t5-base --batch 32 --seq 512"),
    (2, True, "qwen3-0.6b --fsdp --batch 2 --seq 4096"),
    (1, True, "pythia-1.4b --batch 8 --seq 2048 --precision bf16 --compile"),
    (8, False, "pythia-1.4b --batch 8 --seq 2048"),
]


def start(options: Any, index: int, turn: pathlib.Path) -> subprocess.Popen[str]:
    ranks, _, arguments = CONFIGURATIONS[index]
    command = ["launch"] if options.column == "real" else ["forecast", "--gpu=h100", "--json=-"]
    command += ["--device", "cpu" if options.column == "modelled" else "cuda"]
    command += ["--nnodes", str(max(ranks // 8, 1)), "-n", str(min(ranks, 8))]
    command += [] if options.column == "real" else ["--writable", str(turn.parent)]
    return subprocess.Popen(
        [options.heddle, *command, "-q", "--python", sys.executable, JOB, *arguments.split()],
        env=os.environ | {"TURN_FILE": str(turn), "PYTHONHASHSEED": "0"},
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(column: str, process: subprocess.Popen[str]) -> dict[str, Any] | None:
    output = process.communicate()[0]
    if column == "real":
        found = re.search(r"RESULT (\d+) (\S+)", output)
        return {"peak": int(found[1]), "seconds": float(found[2])} if found else None
    report = json.loads(output or "{}")
    if not report.get("memory"):
        print(report.get("untested"), file=sys.stderr)
        return None
    memory = report["memory"]
    return {
        "peak": memory["peak_allocated"],
        "reserved": memory["peak_reserved"],
        "fits": memory["fits"],
        "is_measured": memory["measured"],
        "seconds": report["step"]["compute_seconds"],
    }


def fill(options: Any, results: dict[str, Any]) -> None:
    chosen = options.only or range(len(CONFIGURATIONS))
    waiting = [i for i in chosen if options.column != "real" or CONFIGURATIONS[i][1]]
    started: collections.deque[Any] = collections.deque()
    with tempfile.TemporaryDirectory() as folder:
        while waiting or started:
            while waiting and len(started) < JOBS_IMPORTING_AT_ONCE:
                turn = pathlib.Path(folder, str(index := waiting.pop(0)))
                started.append((index, turn, start(options, index, turn)))
            index, turn, process = started.popleft()
            turn.touch()
            began = time.monotonic()
            result = results.setdefault(str(index), {})[options.column] = finish(
                options.column, process
            )
            print(f"{index} after {time.monotonic() - began:.0f} s: {result}", flush=True)
            options.file.write_text(json.dumps(results))


def print_table(results: dict[str, Any]) -> None:
    def error(own: Any, truth: Any, field: str) -> str:
        return f"{100 * (own[field] / truth[field] - 1):+.1f}%" if own and truth else "-"

    print("Job | GiB | against real | ms | against real | modelled: GiB | reserved | ms | verdict")
    for index, (ranks, _, arguments) in enumerate(CONFIGURATIONS):
        real, on_gpu, modelled = (
            results.get(str(index), {}).get(x) for x in ("real", "measured", "modelled")
        )
        measured = on_gpu if on_gpu and on_gpu["is_measured"] else None
        cells = [
            f"{index} {arguments} on {ranks}",
            f"{measured['peak'] / 2**30:.1f}" if measured else "-",
            error(measured, real, "peak"),
            f"{measured['seconds'] * 1000:.0f}" if measured else "-",
            error(measured, real if ranks == 1 else None, "seconds"),
            *(error(modelled, measured, field) for field in ("peak", "reserved", "seconds")),
            ("right" if modelled["fits"] == on_gpu["fits"] else "WRONG")
            if modelled and on_gpu
            else "-",
        ]
        print(" | ".join(cells))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("column", choices=["real", "measured", "modelled", "table"])
    parser.add_argument("file", type=pathlib.Path)
    parser.add_argument("--only", type=int, nargs="+")
    options = parser.parse_args()
    results = json.loads(options.file.read_text()) if options.file.exists() else {}
    if options.column != "table":
        fill(options, results)
    print_table(results)


if __name__ == "__main__":
    main()
