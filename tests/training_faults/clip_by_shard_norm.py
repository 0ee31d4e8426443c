"""Each rank clips its gradient shards by their own norm instead of the whole model's.

Reported in https://github.com/pytorch/pytorch/issues/72548
"""

import common
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

RANKS = 2
CULPRIT = r"gradient_norm"

rank, world, fault = common.start()
model = common.Model()
if world > 1:
    mesh = init_device_mesh("cpu", (world,))
    for module in (*model.blocks.values(), model):
        fully_shard(module, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(model(tokens), targets).backward()
    clipped = list(model.parameters())
    if fault and world > 1:
        # The first FSDP showed its shards as plain tensors, which these views imitate.
        clipped = [p.detach().to_local() for p in model.parameters()]
        for shard, parameter in zip(clipped, model.parameters(), strict=True):
            shard.grad = parameter.grad.to_local()
    nn.utils.clip_grad_norm_(clipped, max_norm=0.25)
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
