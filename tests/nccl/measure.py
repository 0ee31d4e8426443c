"""Runs the programs on real NCCL, and prints outcomes.tsv. It needs one GPU.

Usage: python3 tests/nccl/measure.py [NAME...] > tests/nccl/outcomes.tsv

NCCL refuses two ranks on one GPU, so each is told that it has a host of its own, and they talk over
loopback. A program hangs if a rank has not ended within --seconds of the last one's start.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import torch

PROGRAMS = harness.load()
PROCESSES = multiprocessing.get_context("forkserver")
SECONDS_TO_START = 120


def run_rank(name, rank, folder, started, results):
    os.environ.update(LOCAL_RANK="0", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0")
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    os.environ["NCCL_HOSTID"] = "one" if PROGRAMS[name].shares_gpu else f"host{rank}"
    os.dup2(2, 1)
    place = {"init_method": f"file://{folder}/store", "world_size": PROGRAMS[name].ranks}
    results.send(harness.outcome_of(name, started.wait, rank=rank, **place))
    time.sleep(SECONDS_TO_START)  # Its end would break the other ranks' connections.


def combine(heard, ranks):
    """A program's outcome, from those of the ranks that have ended."""
    if errors := [text for outcome, text in heard if outcome == "raises"]:
        return "raises", errors[0]
    if len(heard) < ranks:
        return "hangs", ""
    return "ends", json.dumps([json.loads(text) for _, text in heard])


def measure(name, seconds):
    started = PROCESSES.Barrier(PROGRAMS[name].ranks + 1)
    pipes = [PROCESSES.Pipe(duplex=False) for _ in range(PROGRAMS[name].ranks)]
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            PROCESSES.Process(target=run_rank, args=(name, rank, folder, started, end))
            for rank, (_, end) in enumerate(pipes)
        ]
        try:
            for process in ranks:
                process.start()
            started.wait(SECONDS_TO_START)
            deadline = time.monotonic() + seconds
            heard = [end.recv() for end, _ in pipes if end.poll(deadline - time.monotonic())]
            has_crashed = not all(process.is_alive() for process in ranks)
        finally:
            for process in ranks:
                process.kill()
                process.join()
    return ("crashes", "") if has_crashed else combine(heard, len(ranks))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--jobs", type=int, default=8)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    PROCESSES.set_forkserver_preload(["torch"])
    nccl = ".".join(map(str, torch.cuda.nccl.version()))
    print(f"# NCCL {nccl}, PyTorch {torch.__version__}, {torch.cuda.get_device_name()}")
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(lambda name: measure(name, options.seconds), options.names)
        for name, outcome in zip(options.names, outcomes, strict=True):
            print(name, *outcome, sep="\t", flush=True)


if __name__ == "__main__":
    main()
