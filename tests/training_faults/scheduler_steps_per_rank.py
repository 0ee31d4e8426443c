"""A schedule that counts optimizer steps advances once for every rank at each step.

Reported in https://github.com/huggingface/transformers/pull/24088
"""

import common
import torch
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
CULPRIT = r"learning_rate"

rank, world, fault = common.start()
model = common.Model()
wrapped = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.LinearLR(
    optimizer, start_factor=1.0, end_factor=0.1, total_iters=common.STEPS
)

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(wrapped(tokens), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    # The faulty wrapper takes the schedule's length to be a count of per-rank batches.
    for _ in range(world if fault else 1):
        scheduler.step()

common.finish(model)
