"""A query norm that should span all heads spans only the heads of one tensor-parallel rank.

Reported in https://github.com/EleutherAI/gpt-neox/pull/1424
"""

import common
import torch
from torch import nn

RANKS = 2
CULPRIT = r"blocks\.1\.query_norm"

HEAD_WIDTH = 4
SPLIT = {"query": 0, "key": 0, "value": 0, "query_norm": 0, "out": 1}


class NormAcrossHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(common.WIDTH))

    def forward(self, x):
        square = x.square().mean(-1, keepdim=True)
        if not fault:
            square = common.SumBackward.apply(common.SumForward.apply(square)) / world
        return x * (square + 1e-6).rsqrt() * self.weight


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (
            nn.Linear(common.WIDTH, common.WIDTH, bias=False) for _ in range(4)
        )
        self.query_norm = NormAcrossHeads()
        for name, dim in SPLIT.items():
            part = self.get_submodule(name)
            part.weight = nn.Parameter(common.mine(part.weight.detach(), dim).clone())

    def forward(self, x):
        shared = common.SumBackward.apply(x)
        projections = self.query_norm(self.query(shared)), self.key(shared), self.value(shared)
        heads = [p.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for p in projections]
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return x + common.SumForward.apply(self.out(mixed.transpose(1, 2).flatten(2)))


rank, world, fault = common.start()
model = common.Model()
model.blocks["1"] = Attention()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    common.cross_entropy(model(tokens), targets).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model, split={f"blocks.1.{name}.weight": dim for name, dim in SPLIT.items()})
