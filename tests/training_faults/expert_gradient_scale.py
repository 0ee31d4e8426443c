"""The experts' gradients are too large by the expert-parallel size.

Reported in https://github.com/NVIDIA/Megatron-LM/pull/5956
"""

import common
import torch

RANKS = 2
CULPRIT = r"blocks\.1\.experts"

rank, world, fault = common.start()
model = common.Model()
model.blocks["1"] = common.Mixture()
experts = list(model.blocks["1"].experts.parameters())
dense = [p for name, p in model.named_parameters() if ".experts." not in name]
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
expert_replicas = 1

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(model(tokens), targets).backward()
    common.average_gradients(dense)
    # An expert has one replica, but the losses of all ranks have added to its gradient.
    for parameter in experts:
        parameter.grad /= expert_replicas if fault else world
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
