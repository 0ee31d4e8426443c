"""Muon orthogonalizes each rank's tensor-parallel shard instead of the whole matrix.

Reported in https://github.com/deepspeedai/DeepSpeed/issues/8437
"""

import common
import torch
import torch.distributed as dist
from torch import nn

RANKS = 2
CULPRIT = r"update"


def orthogonalize(matrix):
    """Move a matrix's singular values toward one by Newton-Schulz iteration."""
    matrix = matrix / matrix.norm()
    for _ in range(8):
        matrix = 1.5 * matrix - 0.5 * matrix @ matrix.T @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """Takes Muon steps for the matrices that are cut by rows, and momentum steps for the rest."""

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                direction = state["momentum"] = 0.9 * state.get("momentum", 0) + parameter.grad
                if group["muon"] and fault:
                    direction = orthogonalize(direction)
                elif group["muon"]:
                    parts = [torch.empty_like(direction) for _ in range(world)]
                    dist.all_gather(parts, direction)
                    direction = common.mine(orthogonalize(torch.cat(parts)))
                parameter.sub_(direction, alpha=group["lr"])


class GatheredLinear(nn.Module):
    """A column-parallel layer whose output is whole on every rank."""

    def __init__(self, whole):
        super().__init__()
        self.weight = nn.Parameter(common.mine(whole.weight.detach()).clone())
        self.bias = whole.bias

    def forward(self, x):
        part = nn.functional.linear(common.SumBackward.apply(x), self.weight)
        margins = rank * part.size(-1), (world - 1 - rank) * part.size(-1)
        return common.SumForward.apply(nn.functional.pad(part, margins)) + self.bias


rank, world, fault = common.start()
model = common.Model()
for block in model.blocks.values():
    block.up = GatheredLinear(block.up)
split = {f"blocks.{n}.up.weight": 0 for n in model.blocks}
matrices = [p for name, p in model.named_parameters() if name in split]
others = [p for name, p in model.named_parameters() if name not in split]
optimizer = Muon(
    [{"params": matrices, "muon": True}, {"params": others, "muon": False}], {"lr": 0.05}
)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    common.cross_entropy(model(tokens), targets).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model, split=split)
