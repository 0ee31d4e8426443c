"""The pipeline schedule divides the gradients of earlier accumulation rounds again in each round.

Reported in https://github.com/pytorch/torchtitan/issues/1733
"""

import common
import torch
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

RANKS = 2
CULPRIT = r"gradient"

ROUNDS, MICRO_BATCHES = 2, 2


def round_loss(logits, targets):
    return common.cross_entropy(logits, targets) / ROUNDS


rank, world, fault = common.start()
model = common.Model()
if world > 1:
    model.keep_stage(rank)
    stage = PipelineStage(model, rank, world, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, MICRO_BATCHES, loss_fn=round_loss, scale_grads=fault)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    for x, y in zip(tokens.chunk(ROUNDS), targets.chunk(ROUNDS), strict=True):
        if world == 1:
            round_loss(model(x), y).backward()
        elif rank == 0:
            schedule.step(x)
        else:
            schedule.step(target=y)
    if world > 1 and not fault:
        for parameter in model.parameters():
            parameter.grad /= MICRO_BATCHES
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
