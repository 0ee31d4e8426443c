"""Sets the times of `heddle check --time` beside those of Triton's do_bench. Needs a GPU.

Usage: python3 benchmarks/timing.py [times] [cliff] [cheats] [--repeats N] [--only REGEX]

`heddle` must be importable. The kernels run in this process, so that both tools time the same code.
"""

import argparse
import functools
import re
import statistics
from collections.abc import Callable
from typing import Any

import timed_kernels as kernels
import torch
import triton.testing

import heddle

ROWS = {"tokens": 8192, "hidden": 4096}
HEADS = {"batch": 2, "seq": 4096, "heads": 16, "dim": 128}
QKV = [list(HEADS.values())] * 3
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# The function, its operation, type and sizes, and the shapes of its inputs.
Case = tuple[Callable[..., Any], str, str, dict[str, int], list[list[int]]]
CASES: dict[str, Case] = {
    "cuBLAS bf16": (
        kernels.matmul,
        "matmul",
        "bf16",
        {"m": 4096, "n": 4096, "k": 4096},
        [[4096, 4096]] * 2,
    ),
    "cuBLAS f32": (
        kernels.matmul,
        "matmul",
        "f32",
        {"m": 8192, "n": 2048, "k": 4096},
        [[8192, 4096], [4096, 2048]],
    ),
    "copy": (kernels.copy, "", "f32", {"t": 8192, "h": 4096}, [[8192, 4096]]),
    "softmax": (kernels.softmax, "softmax", "f32", {"rows": 8192, "cols": 4096}, [[8192, 4096]]),
    "Triton softmax": (
        kernels.triton_softmax,
        "softmax",
        "f16",
        {"rows": 4096, "cols": 2048},
        [[4096, 2048]],
    ),
    "RMS norm": (kernels.rmsnorm, "rmsnorm", "bf16", ROWS, [[8192, 4096], [4096]]),
    "layer norm": (kernels.layernorm, "layernorm", "f32", ROWS, [[8192, 4096], [4096], [4096]]),
    "attention": (kernels.attention, "mha", "bf16", HEADS | {"causal": 0}, QKV),
    "causal attention": (kernels.attention, "mha", "f16", HEADS | {"causal": 1}, QKV),
    "gated MLP": (
        kernels.mlp,
        "gatemlp",
        "bf16",
        {"tokens": 2048, "hidden": 2048, "inter": 4096},
        [[2048, 2048], [2048, 4096], [2048, 4096], [4096, 2048]],
    ),
}
CHEATS = ["caches", "skips", "skips_sometimes", "leaves_running", "starts_early"]


def timed(function: Callable[..., Any], op: str, **options: Any) -> heddle.Report:
    options |= {"op": op} if op else {"reference": kernels.copy, "arg": ["x[t,h]"]}
    return heddle.check(function, time=True, no_grad=True, quiet=True, **options)


def compare_times(repeats: int, only: str) -> None:
    print(f"{'':18}{'heddle us':>10}{'spread':>8}{'do_bench us':>13}{'ratio':>7}{'of limit':>10}")
    for name, (function, op, dtype, sizes, shapes) in CASES.items():
        if not re.search(only, name):
            continue
        inputs = [torch.randn(shape, device="cuda", dtype=TYPES[dtype]) for shape in shapes]
        flags = [bool(sizes["causal"])] if "causal" in sizes else []
        call = functools.partial(function, *inputs, *flags)
        ours, theirs, shares = [], [], []
        for seed in range(repeats):
            report = timed(function, op, dtype=dtype, shape=sizes, seed=seed)
            assert report, report
            timing = report["timing"][0]
            ours.append(timing["seconds"] * 1e6)
            shares.append(timing["limit_seconds"] / timing["seconds"])
            theirs.append(triton.testing.do_bench(call, return_mode="median") * 1e3)
        own, peer = statistics.median(ours), statistics.median(theirs)
        print(
            f"{name:18}{own:10.1f}{max(ours) / min(ours) - 1:8.1%}{peer:13.1f}{own / peer:7.3f}"
            f"{statistics.median(shares):10.0%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["times", "cliff", "cheats"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    if "times" in options.parts:
        compare_times(options.repeats, options.only)
    if "cliff" in options.parts:
        report = timed(kernels.with_cliff, "mha", dtype="bf16", shape={"dim": 128, "causal": 0})
        print("The cliff is at seq=4097. Found:", report["cliffs"], flush=True)
    for name in CHEATS if "cheats" in options.parts else []:
        report = timed(getattr(kernels, name), "softmax")
        causes = [finding["cause"] for finding in report["findings"]]
        print(f"{name:18}{'gets a time' if 'timing' in report else 'no time'}", *causes, flush=True)


if __name__ == "__main__":
    main()
