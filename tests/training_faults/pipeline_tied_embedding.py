"""The two pipeline stages that hold a tied embedding do not add up its gradients.

Reported in https://github.com/uw-syfi/piper/issues/13
"""

import common
import torch
import torch.distributed as dist
from torch import nn

RANKS = 2
CULPRIT = r"embed|head"

rank, world, fault = common.start()
model = common.Model()
nn.init.normal_(model.embed.weight, std=0.3)
tied = model.head.weight = model.embed.weight
if world > 1:
    model.keep_stage(rank)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    if world == 1:
        common.cross_entropy(model(tokens), targets).backward()
    elif rank == 0:
        hidden = model(tokens)
        dist.send(hidden.detach(), dst=1)
        gradient = torch.empty_like(hidden)
        dist.recv(gradient, src=1)
        hidden.backward(gradient)
    else:
        hidden = torch.empty(*tokens.shape, common.WIDTH)
        dist.recv(hidden, src=0)
        common.cross_entropy(model(hidden.requires_grad_()), targets).backward()
        dist.send(hidden.grad, dst=0)
    if not fault:
        dist.all_reduce(tied.grad)
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
