"""The sequence is cut into contiguous parts, but the rotary positions assume a zigzag cut.

Reported in https://github.com/ISEEKYAN/Megatron-LM/pull/208
"""

import common
import torch
from torch import nn

RANKS = 2
CULPRIT = r"blocks\.1\.rotary"


def whole_sequence(x):
    """Gather the ranks' parts of a sequence, and sum their gradients on the way back."""
    return torch.cat(common.Exchange.apply(torch.stack([x] * world)).unbind(), dim=1)


class Rotary(nn.Module):
    def forward(self, x):
        positions = torch.arange(common.LENGTH)
        if fault:
            pieces = positions.chunk(2 * world)
            positions = torch.cat([pieces[rank], pieces[-1 - rank]])
        else:
            positions = common.mine(positions)
        first, second = x.chunk(2, -1)
        angles = positions.unsqueeze(1) * torch.logspace(0, -2, first.size(-1))
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (
            nn.Linear(common.WIDTH, common.WIDTH, bias=False) for _ in range(4)
        )
        self.rotary = Rotary()

    def forward(self, x):
        query, key, value = self.rotary(self.query(x)), self.rotary(self.key(x)), self.value(x)
        visible = common.mine(torch.ones(common.LENGTH, common.LENGTH, dtype=torch.bool).tril())
        mixed = nn.functional.scaled_dot_product_attention(
            query, whole_sequence(key), whole_sequence(value), attn_mask=visible
        )
        return x + self.out(mixed)


rank, world, fault = common.start()
model = common.Model()
model.blocks["1"] = Attention()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

for step in range(common.STEPS):
    tokens, targets = (common.mine(t, dim=1) for t in common.batch(step))
    common.cross_entropy(model(tokens), targets).backward()
    common.average_gradients(model.parameters())
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
