"""A rule that exempts vectors from weight decay exempts everything once the shards are flat.

Reported in https://github.com/mlfoundations/open_clip/pull/358
"""

import common
import torch

RANKS = 2
CULPRIT = r"weight_decay"

rank, world, fault = common.start()
model = common.Model()
shards = common.Shards(model)
decayed, exempt = [], []
for whole, local in zip(shards.whole, shards.local, strict=True):
    dims = local.ndim if fault else whole.ndim
    (decayed if dims > 1 else exempt).append(local)
optimizer = torch.optim.AdamW(
    [{"params": decayed, "weight_decay": 0.1}, {"params": exempt, "weight_decay": 0.0}], lr=0.01
)

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(model(tokens), targets).backward()
    shards.reduce_gradients()
    optimizer.step()
    optimizer.zero_grad()
    shards.gather_weights()

common.finish(model)
