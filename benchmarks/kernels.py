"""Times heddle's GPU kernels and PyTorch's in one run, by the same method, and prints a table.

Usage: python3 benchmarks/kernels.py [path of heddle_benchmarks]
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as functional
from torch.nn.attention import SDPBackend, sdpa_kernel

BATCH = 10
REPETITIONS = 7


def microseconds(call: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        for _ in range(BATCH):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / BATCH * 1e6

    # Each timed batch follows an untimed one, as in timing.h.
    return statistics.median([once() for _ in range(2 * REPETITIONS)][1::2])


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def attention(ours: float, batch: int, seq: int, heads: int, dim: int, causal: int) -> str:
    q, k, v = (normal(batch, seq, heads, dim).transpose(1, 2) for _ in range(3))
    times = {"heddle": ours}
    peers = {"FlashAttention 2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    for name, backend in peers.items():
        with sdpa_kernel(backend):
            times[name] = microseconds(
                lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=bool(causal))
            )
    operations = 4 * batch * heads * seq**2 * dim / (2 if causal else 1)
    rates = ", ".join(f"{name} {operations / us / 1e6:.0f}" for name, us in times.items())
    return f"{rates} TFLOP/s; {times['FlashAttention 2'] / ours:.2f} x FlashAttention 2"


def mlp(ours: float, tokens: int, hidden: int, inter: int) -> str:
    x = normal(tokens, hidden)
    gate, up, down = (normal(*s) * 0.02 for s in [(hidden, inter)] * 2 + [(inter, hidden)])
    eager = microseconds(lambda: (functional.silu(x @ gate) * (x @ up)) @ down)
    return f"heddle {ours:.0f}, PyTorch eager {eager:.0f} us; {eager / ours:.2f} x"


def main() -> None:
    program = sys.argv[1] if len(sys.argv) > 1 else "build/bin/heddle_benchmarks"
    command = [program, "--benchmark_filter=^kernel/", "--benchmark_format=json"]
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for row in json.loads(subprocess.check_output(command))["benchmarks"]:
        if row.get("aggregate_name") == "median":
            _, kind, sizes = row["run_name"].split("/")[:3]
            compare: Callable[..., str] = attention if kind == "attention" else mlp
            print(f"{kind} {sizes}:", compare(row["real_time"], *map(int, sizes.split(","))))


if __name__ == "__main__":
    main()
