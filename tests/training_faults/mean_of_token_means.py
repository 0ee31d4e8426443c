"""Micro-batches with different numbers of tokens get the same weight in the loss.

Reported in https://github.com/huggingface/transformers/issues/24725
"""

import common
import torch
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
CULPRIT = r"loss"

rank, world, fault = common.start()
model = common.Model()
wrapped = DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
micro_batches = 1 if world == 1 else 2
lengths = torch.tensor([8, 7, 2, 1, 6, 5, 3, 2])
padding = torch.arange(common.LENGTH) >= lengths.unsqueeze(1)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    targets = targets.masked_fill(padding, -100)
    inputs, labels = (common.mine(t).chunk(micro_batches) for t in (tokens, targets))
    for x, y in zip(inputs, labels, strict=True):
        if fault:
            loss = common.cross_entropy(wrapped(x), y) / micro_batches
        else:
            # The factor of the world size cancels DDP's averaging.
            loss = common.cross_entropy(wrapped(x), y, "sum") * world / lengths.sum()
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
