"""Trains a Llama-like decoder on random tokens, with any of PyTorch's kinds of parallelism.

heddle forecast --nnodes 16 -n 8 examples/train_decoder.py --size 8B --seq 8192 --checkpoint
torchrun --nproc-per-node 8 examples/train_decoder.py --size 1B --tp 2
"""

import argparse
import contextlib
import os
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, parallel
from torch.utils.checkpoint import checkpoint

# Layers, width, the MLP's width, heads, key heads, and the vocabulary.
SIZES = {
    "tiny": (4, 256, 512, 4, 2, 1024),
    "150M": (12, 768, 3072, 12, 4, 32000),
    "1B": (16, 2048, 8192, 32, 8, 32000),
    "8B": (32, 4096, 14336, 32, 8, 128256),
    "70B": (80, 8192, 28672, 64, 8, 128256),
}


class Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, key_heads: int) -> None:
        super().__init__()
        self.head_dim = width // heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.o = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, key_heads * self.head_dim, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Any) -> Any:
        h = self.attention_norm(x)
        q, k, v = (
            one(h).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for one in (self.q, self.k, self.v)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        h = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Stage(nn.Module):
    def __init__(self, size: str, stage: int, stages: int, recomputes: bool) -> None:
        super().__init__()
        layers, width, hidden, heads, key_heads, vocabulary = SIZES[size]
        self.recomputes = recomputes
        self.embedding = nn.Embedding(vocabulary, width) if stage == 0 else None
        self.blocks = nn.ModuleList(
            Block(width, hidden, heads, key_heads) for _ in range(layers // stages)
        )
        self.head = nn.Linear(width, vocabulary, bias=False) if stage == stages - 1 else None

    def forward(self, x: Any) -> Any:
        x = self.embedding(x) if self.embedding else x
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recomputes else block(x)
        return self.head(x) if self.head else x


def build(options: argparse.Namespace, mesh: Any) -> Stage:
    with torch.device("meta"):
        model = Stage(options.size, mesh.get_local_rank("pp"), options.pp, options.checkpoint)
    if options.tp > 1:
        plan: dict[str, Any] = {
            x: parallel.ColwiseParallel() for x in ("q", "k", "v", "gate", "up")
        }
        plan |= {x: parallel.RowwiseParallel() for x in ("o", "down")}
        for block in model.blocks:
            parallel.parallelize_module(block, mesh["tp"], plan)
        if model.head:
            gathered = parallel.ColwiseParallel(output_layouts=Replicate())
            parallel.parallelize_module(model.head, mesh["tp"], gathered)
    policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
    for block in model.blocks:
        if options.compile:
            block.compile()
        fully_shard(block, mesh=mesh["dp"], mp_policy=policy)
    fully_shard(model, mesh=mesh["dp"], mp_policy=policy)
    model.to_empty(device="cuda")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.to_local().normal_(float(parameter.ndim == 1), 0.02)
    return model


def loss_of(logits: Any, targets: Any) -> Any:
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="1B")
    for name, default in {"batch": 1, "seq": 2048, "tp": 1, "pp": 1, "cp": 1, "steps": 999}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--checkpoint", action="store_true", help="recompute each block")
    parser.add_argument("--compile", action="store_true")
    return parser.parse_args(words)


def train(options: argparse.Namespace) -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    replicas = int(os.environ["WORLD_SIZE"]) // (options.pp * options.tp)
    mesh = init_device_mesh(
        "cuda", (options.pp, replicas, options.tp), mesh_dim_names=("pp", "dp", "tp")
    )
    model = build(options, mesh)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    if options.pp > 1:
        place = (
            mesh.get_local_rank("pp"),
            options.pp,
            torch.device("cuda"),
        )
        stage = pipelining.PipelineStage(model, *place, group=mesh.get_group("pp"))
        schedule = pipelining.Schedule1F1B(stage, options.batch, loss_of)
    if options.cp > 1:
        from torch.distributed.tensor.experimental import context_parallel

        ring = init_device_mesh(
            "cuda", (replicas // options.cp, options.cp), mesh_dim_names=("dp", "cp")
        )["cp"]
    for _ in range(options.steps):
        tokens = torch.randint(SIZES[options.size][-1], (options.batch, options.seq), device="cuda")
        if options.pp > 1:
            schedule.step(
                *[tokens] * stage.is_first,
                target=tokens if stage.is_last else None,
                return_outputs=False,
            )
        else:
            with (
                context_parallel(ring, buffers=[tokens], buffer_seq_dims=[1])
                if options.cp > 1
                else contextlib.nullcontext()
            ):
                loss_of(model(tokens), tokens).backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    train(parse())
