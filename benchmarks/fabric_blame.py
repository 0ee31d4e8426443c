"""Counts how often a simulated lost link is blamed on exactly its GPU, and a healthy fabric at all.

Usage: python3 benchmarks/fabric_blame.py [RUNS] [path of heddle] [flags that pick the testcases]

Each size gets RUNS seeds with a fault and RUNS without, all with 1% noise.
"""

import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
HEDDLE = sys.argv[2] if len(sys.argv) > 2 else "build/bin/heddle"
FLAGS = sys.argv[3:] or ["-t", "device_to_device_unidir_write_ce"]


def is_right(gpus: int, faulty: bool, seed: int) -> tuple[bool, float]:
    rank = random.Random(seed).randrange(gpus)
    fault = ["--fault", f"gpu={rank}:{17 / 18}"] if faulty else []
    command = [HEDDLE, "fabric", "--simulate", str(gpus), "--noise", "0.01", "--seed", str(seed)]
    start = time.perf_counter()
    done = subprocess.run(
        [*command, *FLAGS, *fault, "--json", "-"], stdout=subprocess.PIPE, check=False
    )
    seconds = time.perf_counter() - start
    diagnosis = json.loads(done.stdout)["diagnosis"]
    return diagnosis["gpus"] == [rank] if faulty else diagnosis["verdict"] == "healthy", seconds


def main() -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for gpus in (72, 576):
            found = list(pool.map(partial(is_right, gpus, True), range(RUNS)))
            cleared = list(pool.map(partial(is_right, gpus, False), range(RUNS, 2 * RUNS)))
            print(
                f"{gpus} GPUs: {sum(right for right, _ in found)} of {RUNS} blamed exactly,",
                f"{sum(not right for right, _ in cleared)} of {RUNS} healthy ones blamed;",
                f"longest run {max(seconds for _, seconds in found):.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
