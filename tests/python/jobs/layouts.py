"""One small model, trained in any of several layouts: layouts.py LAYOUT [NAME=VALUE...].

With `own_start=1` the weights and batches depend on the number of ranks, as they do in most jobs.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

VOCAB, WIDTH, BATCH, LENGTH = 40, 32, 8, 8
layout, options = sys.argv[1], dict(word.split("=") for word in sys.argv[2:])
steps, micro = int(options.get("steps", 3)), int(options.get("micro", 1))
fault, fault_step = options.get("fault"), int(options.get("at", 0))
device = options.get("device", "cuda")
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if device == "cuda" else "gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(ranks if "own_start" in options else int(options.get("seed", 0)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 63), nn.Linear(63, WIDTH)
        self.dropout = nn.Dropout(float(options.get("dropout", 0)))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        x = x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.dropout(self.down(self.up(x).relu()))


def loss_of(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


model = nn.Sequential(nn.Embedding(VOCAB, WIDTH), Block(), Block(), nn.Linear(WIDTH, VOCAB))
model.to(device)
if "zero_start" in options:  # As LoRA's second matrix does.
    for block in (model[1], model[2]):
        nn.init.zeros_(block.down.weight)
        nn.init.zeros_(block.down.bias)
if fault == "swapped":
    model[1].up.weight.data[5, :2] = model[1].up.weight.data[5, :2].flip(0)
tokens = torch.randint(VOCAB, (steps * BATCH, LENGTH))
data = TensorDataset(tokens, (tokens.cumsum(1) % 3 + tokens) % VOCAB)
shares, clip, schedule = ranks, nn.utils.clip_grad_norm_, None
if layout == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
if layout in ("fsdp", "fsdp_flat"):
    from torch.distributed.fsdp import FullyShardedDataParallel

    model = FullyShardedDataParallel(model, use_orig_params=layout == "fsdp")
    clip = lambda _, most: model.clip_grad_norm_(most)  # noqa: E731
if layout == "fsdp2":
    from torch.distributed.fsdp import fully_shard

    for unit in (model[1], model[2], model):
        fully_shard(unit)
if layout == "pipeline":
    from torch.distributed import pipelining

    # Each stage numbers its layers from 0.
    model, shares, clip = nn.Sequential(*model[2 * rank : 2 * rank + 2]), 1, lambda *_: None
    stage = pipelining.PipelineStage(model, rank, 2, torch.device(device, rank))
    schedule = pipelining.Schedule1F1B(stage, 4, loss_of)
held = list(model.parameters())
if layout == "zero":
    flat = nn.utils.parameters_to_vector(held).detach()
    flat = nn.functional.pad(flat, (0, -len(flat) % ranks))
    held = [nn.Parameter(flat.chunk(ranks)[rank].clone())]
if "unclipped" in options:
    clip = lambda *_: None  # noqa: E731
optimizer = torch.optim.AdamW(held, float(options.get("lr", 3e-3)), fused="fused" in options)
scaler = torch.amp.GradScaler(device, enabled="overflow" in options)
forward = torch.compile(model, backend="aot_eager") if "compile" in options else model

sampler = DistributedSampler(data, shares, rank % shares, shuffle=False)
if "no_loader" in options:
    batches = zip(*(t[rank::shares].split(BATCH // shares) for t in data.tensors), strict=True)
else:
    batches = DataLoader(data, BATCH // shares, sampler=None if fault == "same" else sampler)
for step, (x, y) in zip(range(steps), batches, strict=False):
    x, y, is_faulty = x.to(device), y.to(device), step >= fault_step
    if schedule:
        schedule.step(target=y) if rank else schedule.step(x)
    for inputs, labels in () if schedule else zip(x.chunk(micro), y.chunk(micro), strict=True):
        with torch.autocast(device, torch.bfloat16, "bf16" in options):
            loss = loss_of(forward(inputs), labels)
        scaler.scale(loss if fault == "undivided" and is_faulty else loss / micro).backward()
    if step == int(options.get("overflow", -1)) and (fault != "one_skips" or rank == 0):
        held[0].grad[0] = torch.inf
    scaler.unscale_(optimizer)
    if layout == "zero":
        whole = nn.utils.parameters_to_vector(one.grad for one in model.parameters())
        held[0].grad = torch.empty_like(held[0])
        padded = nn.functional.pad(whole, (0, len(flat) - len(whole)))
        dist.reduce_scatter_tensor(held[0].grad, padded / ranks)
        model.zero_grad()
    elif fault != "one_clips" or rank == 0:
        clip(model.parameters(), 0.1)
    if fault == "nudged" and is_faulty:
        held[-1].data -= 0.1
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    if layout == "zero":
        dist.all_gather_into_tensor(flat, held[0].detach())
        nn.utils.vector_to_parameters(flat.clone(), model.parameters())
