"""Only the rank whose gradient shard overflowed skips the step and lowers its loss scale.

Reported in https://github.com/pytorch/pytorch/pull/115710
"""

import common
import torch
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

RANKS = 2
CULPRIT = r"update"

OVERFLOW_STEP = 1

rank, world, fault = common.start()
model = common.Model()
shards = common.Shards(model)
optimizer = torch.optim.SGD(shards.local, lr=0.2)
# The plain scaler keeps its overflow flag to itself, as the sharded one did in the report.
scaler_type = ShardedGradScaler if world > 1 and not fault else torch.amp.GradScaler
scaler = scaler_type("cpu", init_scale=1024.0)

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    scaler.scale(common.cross_entropy(model(tokens), targets)).backward()
    if step == OVERFLOW_STEP:
        # Every run overflows in this element, which lies in the first rank's shard.
        model.head.weight.grad[0, 0] = torch.inf
    shards.reduce_gradients()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    shards.gather_weights()

common.finish(model)
