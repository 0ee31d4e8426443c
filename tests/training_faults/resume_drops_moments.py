"""A resumed run loses Adam's moments, because a new optimizer has no tensors to load them into.

Reported in https://github.com/KempnerInstitute/KempnerForge/pull/115
"""

import shutil
import tempfile

import common
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
CULPRIT = r"update"

rank, world, fault = common.start()
model = common.Model()
wrapped = DistributedDataParallel(model)


def new_optimizer():
    return torch.optim.AdamW(model.parameters(), lr=0.01)


def resumed(old):
    """Pass an optimizer's state to a new optimizer through a distributed checkpoint."""
    folder = [tempfile.mkdtemp() if rank == 0 else None]
    dist.broadcast_object_list(folder)
    new = new_optimizer()
    if fault:
        dcp.save(old.state_dict(), checkpoint_id=folder[0])
        template = new.state_dict()
        dcp.load(template, checkpoint_id=folder[0])
        new.load_state_dict(template)
    else:
        dcp.save(state_dict.get_optimizer_state_dict(model, old), checkpoint_id=folder[0])
        template = state_dict.get_optimizer_state_dict(model, new)
        dcp.load(template, checkpoint_id=folder[0])
        state_dict.set_optimizer_state_dict(model, new, template)
    dist.barrier()
    if rank == 0:
        shutil.rmtree(folder[0])
    return new


optimizer = new_optimizer()
for step in range(common.STEPS):
    # The reference trains without a break.
    if step == 2 and world > 1:
        optimizer = resumed(optimizer)
    tokens, targets = map(common.mine, common.batch(step))
    common.cross_entropy(wrapped(tokens), targets).backward()
    optimizer.step()
    optimizer.zero_grad()

common.finish(model)
