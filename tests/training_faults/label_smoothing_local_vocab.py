"""Vocabulary-parallel label smoothing spreads its mass over one rank's part of the vocabulary.

Reported in https://github.com/NVIDIA/Megatron-LM/issues/7464
"""

import common
import torch
import torch.distributed as dist
from torch import nn

RANKS = 2
CULPRIT = r"loss"

SMOOTHING = 0.2

rank, world, fault = common.start()
model = common.Model()
model.head.weight = nn.Parameter(common.mine(model.head.weight.detach()).clone())
model.head.register_forward_pre_hook(lambda _, inputs: common.SumBackward.apply(*inputs))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
local_words = common.mine(torch.arange(common.VOCAB))


def smoothed_loss(logits, targets):
    peak = logits.detach().amax(-1, keepdim=True)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    logits = logits - peak
    log_total = common.SumForward.apply(logits.exp().sum(-1)).log()
    hit = common.SumForward.apply((logits * (targets.unsqueeze(-1) == local_words)).sum(-1))
    mean = logits.mean(-1) if fault else common.SumForward.apply(logits.sum(-1)) / common.VOCAB
    return (log_total - (1 - SMOOTHING) * hit - SMOOTHING * mean).mean()


for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    smoothed_loss(model(tokens), targets).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model, split={"head.weight": 0})
