"""The loss is multiplied by the context-parallel size, but the gradients are not divided by it.

Reported in https://github.com/NVIDIA/Megatron-LM/issues/906
"""

import common
import torch
import torch.distributed as dist

RANKS = 2
CULPRIT = r"gradient"

rank, world, fault = common.start()
model = common.Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
# All ranks share each sequence, so there is one data-parallel replica.
context_size, data_size = world, 1

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    logits = model(common.mine(tokens, dim=1))
    local_sum = common.cross_entropy(logits, common.mine(targets, dim=1), "sum")
    loss = common.SumForward.apply(local_sum) / targets.numel()
    # This factor is meant to cancel the averaging over the context-parallel ranks below.
    (loss * context_size).backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.grad /= data_size if fault else data_size * context_size
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
