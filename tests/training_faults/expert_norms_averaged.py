"""The norm for clipping is the mean of the norms of ranks that own different experts.

Reported in https://github.com/deepspeedai/DeepSpeed/issues/8475
"""

import common
import torch
import torch.distributed as dist
from torch import nn

RANKS = 2
CULPRIT = r"gradient_norm|clipped_gradient"

rank, world, fault = common.start()
model = common.Model()
model.blocks["1"] = common.Mixture()
experts = list(model.blocks["1"].experts.parameters())
dense = [p for name, p in model.named_parameters() if ".experts." not in name]
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(model(tokens), targets).backward()
    common.average_gradients(dense)
    for parameter in experts:
        parameter.grad /= world
    dense_square = sum(p.grad.square().sum() for p in dense)
    expert_square = sum(p.grad.square().sum() for p in experts)
    if fault:
        norm = (dense_square + expert_square).sqrt() / world
        dist.all_reduce(norm)
    else:
        dist.all_reduce(expert_square)
        norm = (dense_square + expert_square).sqrt()
    nn.utils.clip_grads_with_norm_(model.parameters(), max_norm=0.25, total_norm=norm)
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
