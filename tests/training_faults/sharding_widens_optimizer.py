"""Sharding refills the optimizer with every parameter, so it trains one that was left out of it.

Reported in https://github.com/mosaicml/composer/issues/3493
"""

import common
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

RANKS = 2
CULPRIT = r"embed"

rank, world, fault = common.start()
model = common.Model()
trained = [name for name, _ in model.named_parameters() if name != "embed.weight"]
optimizer = torch.optim.AdamW(map(model.get_parameter, trained), lr=0.01)
if world > 1:
    mesh = init_device_mesh("cpu", (world,))
    for module in (*model.blocks.values(), model):
        fully_shard(module, mesh=mesh)
    # Sharding has replaced the parameters, so the optimizer needs the new ones.
    sharded = model.parameters() if fault else map(model.get_parameter, trained)
    optimizer.param_groups.clear()
    optimizer.add_param_group({"params": list(sharded)})

for step in range(common.STEPS):
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(model(tokens), targets).backward()
    optimizer.step()
    model.zero_grad()

common.finish(model)
