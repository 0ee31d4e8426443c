"""A contrastive loss gathers keys from all ranks, but drops the other ranks' gradients for them.

Reported in https://github.com/lightly-ai/lightly/issues/1528
"""

import common
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
CULPRIT = r"gradient"

TEMPERATURE = 0.5


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        parts = [torch.empty_like(x) for _ in range(world)]
        dist.all_gather(parts, x.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx, gradient):
        total = gradient.contiguous().clone()
        if not fault:
            dist.all_reduce(total)
        return common.mine(total)


rank, world, fault = common.start()
model = common.Model()
wrapped = DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
matches = common.mine(torch.arange(common.BATCH))

for step in range(common.STEPS):
    tokens, _ = map(common.mine, common.batch(step))
    # The two halves of a sequence are the two views of one sample.
    views = wrapped(tokens).unflatten(1, (2, -1)).mean(2)
    queries, keys = nn.functional.normalize(views, dim=-1).unbind(1)
    if world > 1:
        keys = Gather.apply(keys)
    nn.functional.cross_entropy(queries @ keys.T / TEMPERATURE, matches).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
