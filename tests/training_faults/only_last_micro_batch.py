"""A sharded optimizer resets its gradients at every backward pass, so only the last one counts.

Reported in https://github.com/allenai/open-instruct/pull/1498
"""

import common
import torch

RANKS = 2
CULPRIT = r"gradient"

MICRO_BATCHES = 2

rank, world, fault = common.start()
model = common.Model()
shards = common.Shards(model)
optimizer = torch.optim.SGD(shards.local, lr=0.2, momentum=0.9)
# The loop accumulates by itself, and the faulty job does not tell the engine so.
engine_window = 1 if fault else MICRO_BATCHES

for step in range(common.STEPS):
    inputs, labels = (common.mine(t).chunk(MICRO_BATCHES) for t in common.batch(step))
    for index, (x, y) in enumerate(zip(inputs, labels, strict=True)):
        if index % engine_window == 0:
            optimizer.zero_grad()
        (common.cross_entropy(model(x), y) / MICRO_BATCHES).backward()
        shards.reduce_gradients()
    optimizer.step()
    shards.gather_weights()

common.finish(model)
