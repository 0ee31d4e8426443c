"""The model, data and checksum that the jobs in this folder share.

Each job is the reference on one rank, its correct twin on RANKS ranks, and faulty on RANKS ranks
with --fault. CULPRIT matches what a report should name as the first thing that differs.
"""

import sys
import zlib

import torch
import torch.distributed as dist
from torch import nn

VOCAB, WIDTH, BATCH, LENGTH, STEPS = 32, 16, 8, 8, 4


def start():
    """Join the process group, seed the weights, and return the rank, world size and fault flag."""
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    return dist.get_rank(), dist.get_world_size(), "--fault" in sys.argv[1:]


def batch(step):
    """Return the tokens and targets of a step's global batch, which is the same on every rank."""
    generator = torch.Generator().manual_seed(100 + step)
    tokens = torch.randint(VOCAB, (BATCH, LENGTH), generator=generator)
    return tokens, (5 * tokens + 3) % VOCAB


def mine(tensor, dim=0):
    """Return this rank's equal part of a tensor."""
    return tensor.chunk(dist.get_world_size(), dim)[dist.get_rank()]


def cross_entropy(logits, targets, reduction="mean"):
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction=reduction)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


class Model(nn.Module):
    """A language model that treats each token alone. A pipeline stage skips the parts it lacks."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH)
        self.blocks = nn.ModuleDict({"0": Block(), "1": Block()})
        self.final_norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCAB, bias=False)

    def forward(self, x):
        for part in (self.embed, *self.blocks.values(), self.final_norm, self.head):
            if part is not None:
                x = part(x)
        return x

    def keep_stage(self, stage):
        """Drop everything but one of two pipeline stages."""
        del self.blocks[str(1 - stage)]
        if stage == 0:
            self.final_norm = self.head = None
        else:
            self.embed = None


class SumForward(torch.autograd.Function):
    """Sums over the ranks in the forward pass, and passes the gradient through."""

    @staticmethod
    def forward(ctx, x):
        total = x.contiguous().clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class SumBackward(torch.autograd.Function):
    """Passes the value through, and sums its gradient over the ranks."""

    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        total = gradient.contiguous().clone()
        dist.all_reduce(total)
        return total


class Exchange(torch.autograd.Function):
    """Sends row i of a tensor to rank i, and its gradient back."""

    @staticmethod
    def forward(ctx, x):
        received = x.new_empty(x.shape)
        dist.all_to_all_single(received, x.contiguous())
        return received

    @staticmethod
    def backward(ctx, gradient):
        return Exchange.apply(gradient)


class Mixture(nn.Module):
    """Two experts that both see every token. On two ranks, each rank owns one of them."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, 2, bias=False)
        experts = {"0": Block(), "1": Block()}
        self.experts = nn.ModuleDict(
            {n: experts[n] for n in map(str, mine(torch.arange(2)).tolist())}
        )

    def forward(self, x):
        gates = self.router(x).softmax(-1)
        if len(self.experts) == 2:
            outputs = torch.stack([expert(x) for expert in self.experts.values()])
        else:
            (expert,) = self.experts.values()
            outputs = Exchange.apply(expert(Exchange.apply(torch.stack([x, x]))))
        return (gates.movedim(-1, 0).unsqueeze(-1) * outputs).sum(0)


def average_gradients(parameters):
    for parameter in parameters:
        dist.all_reduce(parameter.grad)
        parameter.grad /= dist.get_world_size()


class Shards:
    """This rank's flat slice of each parameter, for a sharded optimizer to update.

    On one rank nothing is sharded, so the slices are the parameters themselves.
    """

    def __init__(self, model):
        self.whole = list(model.parameters())
        self.local = self.whole
        if dist.get_world_size() > 1:
            self.local = [nn.Parameter(mine(p.detach().flatten()).clone()) for p in self.whole]

    def reduce_gradients(self):
        """Add the ranks' mean gradient to each slice, and free the whole gradient."""
        if self.local is self.whole:
            return
        average_gradients(self.whole)
        for whole, local in zip(self.whole, self.local, strict=True):
            part = mine(whole.grad.flatten()).clone()
            local.grad = part if local.grad is None else local.grad + part
            whole.grad = None

    def gather_weights(self):
        if self.local is self.whole:
            return
        for whole, local in zip(self.whole, self.local, strict=True):
            parts = whole.detach().view(-1).chunk(dist.get_world_size())
            dist.all_gather(list(parts), local.detach())


def finish(model, split=None):
    """Print a checksum of the weights that is the same in every layout, and leave the group.

    `split` maps the name of each parameter that the job has cut up to the dim of the cut.
    """
    local = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        value = parameter.detach()
        local[name] = (value.full_tensor() if hasattr(value, "full_tensor") else value).tolist()
    ranks = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, local)
    checksum = 0.0
    for name in sorted(set().union(*ranks)):
        copies = [torch.tensor(held[name], dtype=torch.float64) for held in ranks if name in held]
        whole = torch.cat(copies, split[name]) if name in (split or {}) else copies[0]
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        checksum += (whole * torch.randn(whole.shape, generator=generator)).sum().item()
    if dist.get_rank() == 0:
        print(f"checksum {checksum:.6f}")
    dist.destroy_process_group()
