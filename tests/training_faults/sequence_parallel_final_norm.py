"""Under sequence parallelism, the final norm's gradients are not summed over the ranks.

Reported in https://github.com/NVIDIA/Megatron-LM/issues/1446
"""

import common
import torch
import torch.distributed as dist

RANKS = 2
CULPRIT = r"final_norm"

rank, world, fault = common.start()
model = common.Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    logits = model(common.mine(tokens, dim=1))
    loss = common.cross_entropy(logits, common.mine(targets, dim=1), "sum") / targets.numel()
    loss.backward()
    # Each rank saw a part of the sequence, so it has a partial sum of each gradient.
    for name, parameter in model.named_parameters():
        if not (fault and name.startswith("final_norm.")):
            dist.all_reduce(parameter.grad)
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
