"""Times a small transformer block on 64 ranks: in heddle, and on PyTorch's one-process meshes.

Usage: python3 benchmarks/mesh.py [path of heddle_benchmarks] [cuda|cpu]

The block, its sizes and its placements are those of block/small in benchmarks/mesh.cc. Each time is
the median of 7 forward passes after a warm-up, until every rank has its result.
"""

import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.distributed._local_tensor import LocalTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.nn import functional
from torch.testing._internal.distributed import multi_threaded_pg
from torch.testing._internal.distributed.fake_pg import FakeStore

PROGRAM = sys.argv[1] if len(sys.argv) > 1 else "build/bin/heddle_benchmarks"
DEVICE = sys.argv[2] if len(sys.argv) > 2 else "cuda"
SIDE, SEQ, HIDDEN, INTER, HEAD = 8, 64, 256, 1024, 32


def make_block() -> Callable[[], torch.Tensor]:
    mesh = init_device_mesh(DEVICE, (SIDE, SIDE))

    def spread(shape: tuple[int, ...], *placements: Placement) -> DTensor:
        piece = torch.randn(shape, device=DEVICE, dtype=torch.bfloat16) / shape[0] ** 0.5
        return DTensor.from_local(piece, mesh, placements)

    whole = Replicate()
    tokens = (Shard(0), whole)
    x = spread((1, SEQ, HIDDEN), *tokens)
    gains = spread((HIDDEN,), whole, whole)
    q, k, v = (spread((HIDDEN, HIDDEN // SIDE), whole, Shard(1)) for _ in range(3))
    gate, up = (spread((HIDDEN, INTER // SIDE), whole, Shard(1)) for _ in range(2))
    out, down = (spread((n // SIDE, HIDDEN), whole, Shard(0)) for n in (HIDDEN, INTER))

    def local(tensor: torch.Tensor) -> torch.Tensor:
        assert isinstance(tensor, DTensor)
        return tensor.to_local()

    def plus(residual: torch.Tensor, change: torch.Tensor) -> torch.Tensor:
        assert isinstance(change, DTensor)
        return residual + change.redistribute(mesh, tokens)

    def forward() -> torch.Tensor:
        h = functional.rms_norm(x, (HIDDEN,), gains)
        # Attention runs on the local heads, as under PyTorch's own tensor-parallel plans.
        heads = [local(h @ w).view(1, SEQ, -1, HEAD).transpose(1, 2) for w in (q, k, v)]
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        flat = mixed.transpose(1, 2).reshape(1, SEQ, -1)
        y = plus(x, DTensor.from_local(flat, mesh, (Shard(0), Shard(2))) @ out)
        h = functional.rms_norm(y, (HIDDEN,), gains)
        return plus(y, (functional.silu(h @ gate) * (h @ up)) @ down)

    return forward


def median_seconds(meet: Callable[[], object]) -> float:
    forward = make_block()
    times = []
    for _ in range(8):
        meet()
        start = time.perf_counter()
        with torch.no_grad():
            forward()
        meet()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def with_local_tensors() -> float:
    dist.init_process_group("fake", rank=0, world_size=SIDE**2, store=FakeStore())
    with LocalTensorMode(SIDE**2):
        seconds = median_seconds(lambda: None)
    dist.destroy_process_group()
    return seconds


def with_threads() -> float:
    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    multi_threaded_pg._install_threaded_pg()
    store, barrier, results = dist.HashStore(), threading.Barrier(SIDE**2, timeout=120), []

    def rank_main(rank: int) -> None:
        dist.init_process_group("threaded", rank=rank, world_size=SIDE**2, store=store)
        results.append(median_seconds(barrier.wait))

    threads = [threading.Thread(target=rank_main, args=(r,), daemon=True) for r in range(SIDE**2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return statistics.median(results)


if __name__ == "__main__":
    subprocess.run([PROGRAM, "--benchmark_filter=^block"], check=True)
    if DEVICE == "cuda":
        torch.cuda.set_device(0)
    print(f"LocalTensor: {1e3 * with_local_tensors():.1f} ms", flush=True)
    print(f"threaded process group: {1e3 * with_threads():.1f} ms")
