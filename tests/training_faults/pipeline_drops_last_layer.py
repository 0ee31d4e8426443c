"""The layers do not divide evenly among the pipeline stages, and no stage takes the remainder.

Reported in https://github.com/NVIDIA/Megatron-LM/issues/1304
"""

import common
import torch
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

RANKS = 2
CULPRIT = r"blocks\.2"

LAYERS, MICRO_BATCHES = 3, 2

rank, world, fault = common.start()
model = common.Model()
model.blocks["2"] = common.Block()
if world > 1:
    per_stage = LAYERS // world
    end = LAYERS if rank == world - 1 and not fault else (rank + 1) * per_stage
    for layer in range(LAYERS):
        if not rank * per_stage <= layer < end:
            del model.blocks[str(layer)]
    if rank == 0:
        model.final_norm = model.head = None
    else:
        model.embed = None
    stage = PipelineStage(model, rank, world, torch.device("cpu"))
    schedule = Schedule1F1B(stage, MICRO_BATCHES, loss_fn=common.cross_entropy)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)

for step in range(common.STEPS):
    tokens, targets = common.batch(step)
    if world == 1:
        common.cross_entropy(model(tokens), targets).backward()
    elif rank == 0:
        schedule.step(tokens)
    else:
        schedule.step(target=targets)
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
