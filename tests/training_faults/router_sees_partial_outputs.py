"""Router scores multiply partial outputs of tensor-parallel experts, and get partial gradients.

Reported in https://github.com/pytorch/torchtitan/pull/2416
"""

import common
import torch
from torch import nn

RANKS = 2
CULPRIT = r"blocks\.1\.router"

EXPERTS, CHOSEN = 4, 2
SPLIT = {"up": 1, "down": 2}


class Experts(nn.Module):
    """All the experts, with this rank's part of each one's hidden units."""

    def __init__(self):
        super().__init__()
        up = torch.randn(EXPERTS, 2 * common.WIDTH, common.WIDTH) / 4
        down = torch.randn(EXPERTS, common.WIDTH, 2 * common.WIDTH) / 4
        self.up = nn.Parameter(common.mine(up, SPLIT["up"]).clone())
        self.down = nn.Parameter(common.mine(down, SPLIT["down"]).clone())

    def forward(self, x, scores):
        x = common.SumBackward.apply(x)
        if not fault:
            scores = common.SumBackward.apply(scores)
        hidden = nn.functional.gelu(torch.einsum("btw,ehw->bteh", x, self.up))
        partial = torch.einsum("bteh,ewh->btew", hidden, self.down)
        return common.SumForward.apply((scores.unsqueeze(-1) * partial).sum(2))


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(common.WIDTH, EXPERTS, bias=False)
        self.experts = Experts()

    def forward(self, x):
        scores = self.router(x).softmax(-1)
        best = scores.topk(CHOSEN)
        return x + self.experts(x, torch.zeros_like(scores).scatter(-1, best.indices, best.values))


rank, world, fault = common.start()
model = common.Model()
model.blocks["1"] = Routed()
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    common.cross_entropy(model(tokens), targets).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model, split={f"blocks.1.experts.{name}": dim for name, dim in SPLIT.items()})
