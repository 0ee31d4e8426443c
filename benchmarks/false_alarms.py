"""Counts alarms on kernels that are right: heddle's own, and PyTorch's cuDNN and FlashAttention.

Usage: python3 benchmarks/false_alarms.py [RUNS] [path of heddle]      Needs a GPU.

PyTorch's outputs are saved with their inputs and judged by `heddle check --inputs`. Each trial of
heddle's own kernels has inputs of its own, and counts as a run.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
HEDDLE = sys.argv[2] if len(sys.argv) > 2 else "build/bin/heddle"


def check(flags: list[str]) -> Any:
    command = [HEDDLE, "check", *flags, "--json", "-", "--quiet"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def record(backend: SDPBackend, seed: int, file: Path) -> list[str]:
    chance = random.Random(seed)
    torch.manual_seed(seed)
    # cuDNN plans anew for each shape, so there are only a few.
    shape = (1, chance.choice([37, 200, 513]), 2, chance.choice([64, 128]))
    q, k, v = (torch.randn(shape, device="cuda") for _ in range(3))
    if (shift := chance.choice([0, 0, -8, -200, 200])) != 0:
        q[..., 0] = (abs(shift) * shape[3] ** 0.5) ** 0.5
        k[..., 0] = q[..., 0] * shift / abs(shift)
    elif chance.random() < 0.5:
        q, k = 6 * q, 6 * k
    dtype, causal = chance.choice([torch.float16, torch.bfloat16]), chance.random() < 0.5
    tensors = {"q": q.to(dtype), "k": k.to(dtype), "v": v.to(dtype)}
    with sdpa_kernel(backend):
        heads_first = (t.transpose(1, 2) for t in tensors.values())
        out = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=causal)
    save_file(tensors | {"out": out.transpose(1, 2).contiguous()}, file)
    return [
        "--op",
        "mha",
        "--inputs",
        str(file),
        "--shape",
        f"causal={causal:d}",
        "--device",
        "cpu",
    ]


def summarise(name: str, jobs: list[list[str]], workers: int) -> None:
    with ThreadPoolExecutor(workers) as pool:
        reports = list(pool.map(check, jobs))
    print(
        f"{name}: {sum(r['trials'] for r in reports)} runs,",
        f"{sum(r['verdict'] != 'pass' for r in reports)} alarms,",
        f"largest error {max(r['closest_call'] for r in reports):.2f} of its tolerance",
        flush=True,
    )


def main() -> None:
    for op, trials in (("mha", 80), ("gatemlp", 25)):
        seeds = range(RUNS // 2 // trials + 1)
        flags = [["--op", op, "--seed", str(s), "--dtype", ("f16", "bf16")[s % 2]] for s in seeds]
        summarise(f"heddle's {op}", flags, 2)
    peers = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention 2": SDPBackend.FLASH_ATTENTION}
    os.environ["HEDDLE_THREADS"] = "1"
    for name, backend in peers.items():
        with tempfile.TemporaryDirectory() as folder:
            jobs = [record(backend, s, Path(folder) / f"{s}.safetensors") for s in range(RUNS)]
            summarise(name, jobs, os.cpu_count() or 1)


if __name__ == "__main__":
    main()
