"""Converting a batch norm to a synchronized one loses the activation that its subclass applied.

Reported in https://github.com/pytorch/pytorch/issues/187298
"""

import common
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
CULPRIT = r"blocks\.1\.norm"


class ActivatedNorm(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.flatten(0, 1)).view_as(x).relu()


def global_mean(x):
    return common.SumBackward.apply(common.SumForward.apply(x.mean((0, 1)))) / world


class SyncNorm(nn.Module):
    """Stands in for nn.SyncBatchNorm, which does not train on the CPU."""

    def __init__(self, norm):
        super().__init__()
        self.weight, self.bias = norm.weight, norm.bias
        self.eps, self.momentum = norm.eps, norm.momentum
        for name, buffer in norm.named_buffers():
            self.register_buffer(name, buffer)

    def forward(self, x):
        mean = global_mean(x)
        variance = global_mean((x - mean).square())
        count = x.size(0) * x.size(1) * world
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
            self.num_batches_tracked += 1
        return (x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias


class ActivatedSyncNorm(SyncNorm):
    def forward(self, x):
        return super().forward(x).relu()


rank, world, fault = common.start()
model = common.Model()
block = model.blocks["1"]
block.norm = ActivatedNorm(common.WIDTH)
if world > 1:
    block.norm = (SyncNorm if fault else ActivatedSyncNorm)(block.norm)
wrapped = DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(wrapped(tokens), targets).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
