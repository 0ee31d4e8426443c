"""What a job may rely on from a GPU. It holds on a real one, and must on the stand-in."""

import copy
import io

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import Shard, distribute_tensor

dist.init_process_group("nccl")
rank = dist.get_rank()
torch.cuda.set_device(rank)
torch.backends.cudnn.allow_tf32 = False


def generators():
    torch.manual_seed(1)
    on_cpu = torch.rand(3)
    torch.manual_seed(1)
    state, first = torch.cuda.get_rng_state(), torch.rand(3, device="cuda")
    assert torch.equal(torch.rand(3), on_cpu) and not torch.equal(
        first, torch.rand(3, device="cuda")
    )
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    assert generator.get_offset() > 0
    generator.set_state(state)
    assert torch.equal(first, torch.rand(3, device="cuda"))
    with pytest.raises(RuntimeError, match="device type for generator"):
        torch.rand(3, device="cuda", generator=torch.Generator())
    shards = distribute_tensor(
        torch.zeros(8, 8).cuda(), dist.init_device_mesh("cuda", (2,)), [Shard(0)]
    )
    assert torch.linalg.matrix_rank(shards.normal_().full_tensor()) == 8


def devices():
    x = torch.ones(2, 2).cuda()
    assert x.is_cuda and not x.cpu().is_cuda and x.cpu().pin_memory().is_pinned()
    assert (
        isinstance(x, torch.cuda.FloatTensor) and x.type(torch.cuda.HalfTensor).dtype == torch.half
    )
    assert torch.cuda.LongTensor([1, 2]).is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2, 2)
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    assert (x * torch.tensor(2.0))[torch.tensor([1])].sum() == 4
    with torch.autocast("cuda"):
        assert (x @ x).dtype == torch.half and (x @ x).softmax(0).dtype == torch.float
    torch.save(x, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())).is_cuda and copy.deepcopy(x).is_cuda


def memory():
    before = torch.cuda.memory_allocated()
    x = torch.ones(1 << 18, device="cuda")
    assert torch.cuda.memory_allocated() == before + (1 << 20)
    x.untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated() == before
    assert torch.cuda.max_memory_allocated() >= before + (1 << 20)
    assert torch.ones(3, 2, out=torch.empty(0, device="cuda")).sum() == 6


def agrees(function, *inputs, on_gpu=None, rows=slice(None)):
    """In its result, and in the gradients of its inputs."""

    def run(chosen, device, part):
        given = [x.detach().to(device).requires_grad_() for x in inputs]
        out = chosen(*(x[part] for x in given))
        gradients = torch.autograd.grad(out.sin().sum(), given)
        return out.cpu()[rows if device == "cpu" else slice(None)], [
            x.cpu()[rows] for x in gradients
        ]

    expected = run(function, "cpu", slice(None))
    torch.testing.assert_close(
        run(on_gpu or function, "cuda", rows), expected, atol=1e-4, rtol=1e-3
    )


def operators():
    torch.manual_seed(0)
    x = torch.randn(4, 3, 8, 8)
    agrees(
        lambda q, k: nn.functional.scaled_dot_product_attention(q, k, k, is_causal=True), x, x + 1
    )
    agrees(lambda x: nn.functional.conv2d(x, x[:3, :1, :3, :3], groups=3), x)
    agrees(lambda x: nn.functional.rms_norm(x, [8]).sgn() + x, x)
    labels = torch.ones(8, 1, dtype=torch.long)
    agrees(
        lambda x: nn.functional.ctc_loss(x.log_softmax(2), labels.to(x.device), [3] * 8, [1] * 8)[
            None
        ],
        x[0],
    )
    for layer in (nn.LSTM(8, 5), nn.GRU(8, 5)):
        agrees(lambda x, layer=layer: layer.to(x.device)(x)[0], x[0])
    norm, synchronised = nn.BatchNorm2d(3), nn.SyncBatchNorm(3).cuda()
    agrees(norm, x, on_gpu=synchronised, rows=slice(2 * rank, 2 * rank + 2))
    torch.testing.assert_close(synchronised.running_var.cpu(), norm.running_var)
    assert torch.histc(torch.tensor([0, 2, 2]).cuda(), 3, 0, 3).tolist() == [1, 0, 2]


def sums_in_f32():
    torch.manual_seed(0)
    tokens, table = torch.randint(4, (4096,)).cuda(), torch.randn(4, 16).bfloat16().cuda()
    found = []
    for dtype in (torch.bfloat16, torch.float64):
        given = [x.to(dtype).clone().requires_grad_() for x in (table, table[0], table[1])]
        out = nn.functional.layer_norm(nn.functional.embedding(tokens, given[0]), [16], *given[1:])
        loss = nn.functional.nll_loss(out, tokens)
        found.append([loss, *torch.autograd.grad(loss, given)])
    for narrow, exact in zip(*found, strict=True):
        assert narrow.dtype == torch.bfloat16 and (narrow - exact).norm() < 0.02 * exact.norm()


def profiler():
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profile:
        dist.all_reduce(torch.ones(1).cuda())
    assert "nccl:all_reduce" in {event.name for event in profile.events()}


for part in (generators, devices, memory, operators, sums_in_f32, profiler):
    part()
print("all hold")
