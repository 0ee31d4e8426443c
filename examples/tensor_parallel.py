"""A transformer with Megatron's tensor parallelism, by hand or with DTensor, and faults to plant.

heddle launch -n 1 --record one  examples/tensor_parallel.py
heddle launch -n 4 --record four examples/tensor_parallel.py --fault doubled
heddle diff four one
"""

import argparse
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import tensor as dtensor
from torch.distributed.tensor import parallel
from torch.nn import functional

FAULTS = ["doubled", "missing", "bias", "qkv", "gradient", "parameter", "dropped", "weights"]
HIDDEN, HEAD = 128, 16

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fault", choices=FAULTS)
parser.add_argument("--layer", type=int, default=1, help="where the fault is")
parser.add_argument("--layers", type=int, default=3)
parser.add_argument("--dtensor", action="store_true")
parser.add_argument("--dtype", default="float32")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=1)
arguments = parser.parse_args()

dist.init_process_group("nccl")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
mesh = dtensor.init_device_mesh("cuda", (ranks,))


def total(x: torch.Tensor) -> torch.Tensor:
    dist.all_reduce(x := x.clone())
    return x


class SumForward(torch.autograd.Function):
    forward = staticmethod(lambda _, x: total(x))
    backward = staticmethod(lambda _, gradient: gradient)


class SumBackward(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, gradient: total(gradient))


class ColumnLinear(nn.Module):
    def __init__(self, whole: nn.Linear, fault: str | None) -> None:
        super().__init__()
        self.fault = fault
        self.weight = nn.Parameter(whole.weight.detach().chunk(ranks)[rank])
        self.bias = nn.Parameter(whole.bias.detach().chunk(ranks)[rank])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x if self.fault == "gradient" else SumBackward.apply(x)
        return functional.linear(x, self.weight, self.bias)


class RowLinear(nn.Module):
    def __init__(self, whole: nn.Linear, fault: str | None) -> None:
        super().__init__()
        self.fault = fault
        self.weight = nn.Parameter(whole.weight.detach().chunk(ranks, 1)[rank])
        self.bias = whole.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        term = functional.linear(x, self.weight) * (self.fault != "dropped" or rank != 2)
        if self.fault == "bias":
            return SumForward.apply(term + self.bias)
        return (term if self.fault == "missing" else SumForward.apply(term)) + self.bias


def by_columns(whole: nn.Linear, fault: str | None) -> nn.Module:
    if not arguments.dtensor:
        return ColumnLinear(whole, fault)
    if fault == "gradient":
        # The gradient of a Replicate is then taken for whole, when it is one rank's term.
        split = parallel.parallelize_module(whole, mesh, parallel.ColwiseParallel())
        split.forward = lambda x: dtensor.DTensor.from_local(
            functional.linear(x.to_local(), split.weight.to_local(), split.bias.to_local()),
            mesh,
            [dtensor.Shard(2)],
        )
        return split
    return parallel.parallelize_module(whole, mesh, parallel.ColwiseParallel())


def by_rows(whole: nn.Linear, fault: str | None) -> nn.Module:
    if not arguments.dtensor:
        return RowLinear(whole, fault)
    layout = dtensor.Partial() if fault == "missing" else dtensor.Replicate()
    split = parallel.parallelize_module(
        whole, mesh, parallel.RowwiseParallel(output_layouts=layout)
    )
    if fault == "bias":
        split.forward = lambda x: dtensor.DTensor.from_local(
            functional.linear(x.to_local(), split.weight.to_local(), split.bias.to_local()),
            mesh,
            [dtensor.Partial()],
        )
    return split


class Attention(nn.Module):
    def __init__(self, fault: str | None) -> None:
        super().__init__()
        whole = nn.Linear(HIDDEN, 3 * HIDDEN)
        if fault != "qkv":
            # Each rank needs its own heads of q, of k and of v.
            for parameter in whole.parameters():
                parameter.data = (
                    parameter.data.unflatten(0, (3, ranks, -1)).transpose(0, 1).flatten(0, 2)
                )
        self.qkv = by_columns(whole, None)
        self.out = by_rows(nn.Linear(HIDDEN, HIDDEN), None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            part.unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, fault: str | None) -> None:
        super().__init__()
        self.fault = fault
        self.up = by_columns(nn.Linear(HIDDEN, 4 * HIDDEN), fault)
        down = nn.Linear(4 * HIDDEN, HIDDEN)
        down.weight.data *= 1.5 if fault == "weights" else 1
        self.down = by_rows(down, fault)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.down(functional.gelu(self.up(x)))
        return SumForward.apply(y) if self.fault == "doubled" else y


class SequenceNorm(nn.LayerNorm):
    """Each rank takes its own tokens, so it has only a term of the weights' gradients."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mine = torch.arange(x.shape[1], device=x.device)[:, None] % ranks == rank
        return SumForward.apply(super().forward(SumBackward.apply(x)) * mine)


class Block(nn.Module):
    def __init__(self, fault: str | None) -> None:
        super().__init__()
        self.fault = fault
        self.norm1, self.attn = SequenceNorm(HIDDEN), Attention(fault)
        self.norm2, self.mlp = nn.LayerNorm(HIDDEN), Mlp(fault)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, HIDDEN)
        faults = (
            arguments.fault if i == arguments.layer else None for i in range(arguments.layers)
        )
        self.layers = nn.ModuleList(map(Block, faults))
        self.norm, self.head = nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, 256)

    def forward(self, tokens: torch.Tensor) -> Any:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x))


torch.manual_seed(arguments.seed)
text = torch.randint(256, (2, 33)).cuda()
model = Model().to("cuda", getattr(torch, arguments.dtype))
optimizer = torch.optim.Adam(model.parameters(), foreach=False)
for _ in range(arguments.steps):
    optimizer.zero_grad()
    loss = functional.cross_entropy(
        model(text[:, :-1]).float().flatten(0, 1), text[:, 1:].flatten()
    )
    loss.backward()
    for block in model.layers:
        for parameter in () if block.fault == "parameter" else block.norm1.parameters():
            dist.all_reduce(parameter.grad)
    optimizer.step()
    if rank == 0:
        print(f"loss {loss.item():.4f}")
