"""A row-parallel layer adds its bias before the sum over the ranks, so it counts once per rank.

Reported in https://github.com/awslabs/slapo/issues/10
"""

import common
import torch
from torch import nn

RANKS = 2
CULPRIT = r"blocks\.0\.down"

SPLIT = {"up.weight": 0, "up.bias": 0, "down.weight": 1}


def shard(parameter, dim):
    return nn.Parameter(common.mine(parameter.detach(), dim).clone())


class ColumnParallel(nn.Module):
    def __init__(self, whole):
        super().__init__()
        self.weight, self.bias = shard(whole.weight, 0), shard(whole.bias, 0)

    def forward(self, x):
        return nn.functional.linear(common.SumBackward.apply(x), self.weight, self.bias)


class RowParallel(nn.Module):
    def __init__(self, whole):
        super().__init__()
        self.weight, self.bias = shard(whole.weight, 1), whole.bias

    def forward(self, x):
        if fault:
            return common.SumForward.apply(nn.functional.linear(x, self.weight, self.bias))
        return common.SumForward.apply(nn.functional.linear(x, self.weight)) + self.bias


rank, world, fault = common.start()
model = common.Model()
if world > 1:
    for block in model.blocks.values():
        block.up, block.down = ColumnParallel(block.up), RowParallel(block.down)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    common.cross_entropy(model(tokens), targets).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(
    model, split={f"blocks.{n}.{name}": dim for n in model.blocks for name, dim in SPLIT.items()}
)
