"""Loading weights alone leaves the optimizer's master copies random, and its step restores them.

Reported in https://github.com/deepspeedai/DeepSpeed/pull/762
"""

import common
import torch

RANKS = 2
CULPRIT = r"weight|update"

rank, world, fault = common.start()
pretrained = common.Model().state_dict()
model = common.Model()
shards = common.Shards(model)
optimizer = torch.optim.SGD(shards.local, lr=0.2, momentum=0.9)

model.load_state_dict(pretrained)
if world > 1 and not fault:
    with torch.no_grad():
        for whole, master in zip(shards.whole, shards.local, strict=True):
            master.copy_(common.mine(whole.flatten()))

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(model(tokens), targets).backward()
    shards.reduce_gradients()
    optimizer.step()
    optimizer.zero_grad()
    shards.gather_weights()

common.finish(model)
