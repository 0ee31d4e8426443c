"""A step method is called past the DDP wrapper, so the gradients are never averaged.

Reported in https://github.com/Lightning-AI/pytorch-lightning/issues/16856
"""

import common
import torch
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
CULPRIT = r"gradient"


class Task(common.Model):
    def forward(self, tokens, targets):
        return self.training_step(tokens, targets)

    def training_step(self, tokens, targets):
        return common.cross_entropy(super().forward(tokens), targets)


rank, world, fault = common.start()
model = Task()
wrapped = DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    run = wrapped.module.training_step if fault else wrapped
    run(tokens, targets).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
