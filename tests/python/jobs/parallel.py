"""The usual kinds of parallelism on 4 ranks, written for NCCL, each against one process."""

import copy
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint as recompute

local_rank = int(os.environ["LOCAL_RANK"])
assert torch.cuda.is_available() and torch.cuda.device_count() >= 4
torch.cuda.set_device(local_rank)
device = torch.device(f"cuda:{local_rank}")
dist.init_process_group("nccl", device_id=device)
assert dist.get_backend() == "nccl"
rank = dist.get_rank()
torch.manual_seed(0)
inputs, targets = torch.randn(8, 16).cuda(), torch.randn(8, 16).to(local_rank)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x):
        position = torch.arange(16, device="cuda") / 16
        return x + self.down(torch.relu(self.up(self.norm(x + position))))


class Recomputed(Block):
    def forward(self, x):
        return recompute(super().forward, x, use_reentrant=False)


def new_model(block=Block):
    torch.manual_seed(1)
    return nn.Sequential(*(block() for _ in range(4))).to(f"cuda:{local_rank}")


def train(model, rows=slice(None)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs[rows]), targets[rows]).backward()
        optimizer.step()
    return model


def assert_same_weights(model, reference, tolerance=1e-5):
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        whole = ours.full_tensor() if hasattr(ours, "full_tensor") else ours
        torch.testing.assert_close(whole, theirs, atol=tolerance, rtol=tolerance)


def split_layers(model, mesh):
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return model


def shard(model, mesh):
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


def tensor_parallel():
    assert_same_weights(train(split_layers(new_model(), line)), trained)
    moved = distribute_tensor(inputs, line, [Shard(0)]).redistribute(line, [Shard(1)])
    assert torch.equal(moved.to_local(), inputs.chunk(4, 1)[rank])


def ddp():
    model = DistributedDataParallel(
        new_model(Recomputed), device_ids=[local_rank], bucket_cap_mb=0.002
    )
    assert_same_weights(train(model, own_rows), trained)
    model = DistributedDataParallel(
        new_model(), device_ids=[local_rank], find_unused_parameters=True
    )
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    assert_same_weights(train(model, own_rows), trained, 1e-3)


def fsdp2():
    assert_same_weights(train(shard(new_model(), line), own_rows), trained)


def fsdp2_with_tensor_parallel():
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
    model = shard(split_layers(new_model(), mesh["tp"]), mesh["dp"])
    half = 4 * mesh["dp"].get_local_rank()
    assert_same_weights(train(model, slice(half, half + 4)), trained)


def pipeline():
    whole = new_model()
    nn.functional.mse_loss(whole(inputs), targets).backward()
    for kind in (pipelining.ScheduleGPipe, pipelining.Schedule1F1B):
        block = new_model()[rank]
        stage = pipelining.PipelineStage(block, rank, 4, device)
        schedule = kind(stage, n_microbatches=4, loss_fn=nn.functional.mse_loss)
        schedule.step(*[inputs][: rank == 0], **({"target": targets} if rank == 3 else {}))
        for ours, theirs in zip(block.parameters(), whole[rank].parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)


def compiled():
    @torch.compile(fullgraph=True)
    def total(x):
        y = x * 2 + torch.ones(16, device=f"cuda:{local_rank}")
        dist.all_reduce(y, group=line.get_group())
        return y + 1

    torch.testing.assert_close(total(inputs[own_rows]), inputs.view(4, 2, 16).sum(0) * 2 + 5)
    model = torch.compile(split_layers(new_model()[:1], line), backend="aot_eager", fullgraph=True)
    assert_same_weights(train(model), train(new_model()[:1]))


def distributed_checkpoint():
    saved = shard(copy.deepcopy(trained), line)
    checkpoint.save(saved.state_dict(), checkpoint_id="weights")
    loaded = split_layers(new_model(), line)
    checkpoint.load(loaded.state_dict(), checkpoint_id="weights")
    assert_same_weights(loaded, trained, 0)
    torch.save(inputs, f"inputs{rank}.pt")
    assert torch.equal(torch.load(f"inputs{rank}.pt", map_location=f"cuda:{local_rank}"), inputs)


def mixed_precision_with_timing():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    with torch.cuda.stream(torch.cuda.Stream()), torch.autocast("cuda", torch.bfloat16):
        assert trained[0].up(inputs).dtype == torch.bfloat16
    end.record()
    torch.cuda.synchronize(local_rank)
    assert start.elapsed_time(end) > 0
    noise = torch.randn(3, device=device, generator=torch.Generator(device=f"cuda:{local_rank}"))
    assert noise.cpu().pin_memory().to(device, non_blocking=True).device == inputs.device
    image = torch.ones(2, 3, 4, 5).cuda(local_rank, True, memory_format=torch.channels_last)
    assert image.device == inputs.device and image.stride(1) == 1


line = init_device_mesh("cuda", (4,))
own_rows = slice(2 * rank, 2 * rank + 2)
trained = train(new_model())
for name in sys.argv[1:]:
    globals()[name]()
    if rank == 0:
        print(name, "agrees")
dist.destroy_process_group()
