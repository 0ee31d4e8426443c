"""Trains a small mixture of experts on a 2 x 2 grid of GPUs, and hangs at its first evaluation."""

import dataclasses
import math
import os
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn


@dataclasses.dataclass
class Config:
    vocabulary: int = 64
    hidden: int = 32
    experts: int = 2
    tokens: int = 16
    steps: int = 6
    warm_up: int = 2
    evaluate_every: int = 3
    rate: float = 3e-3
    clip: float = 1.0


def make_groups(rank: int) -> Any:
    expert_group = data_group = None
    for members in ([0, 1], [2, 3]):
        group = dist.new_group(members)
        if rank in members:
            expert_group = group
    for members in ([0, 2], [1, 3]):
        group = dist.new_group(members)
        if rank in members:
            data_group = group
    return expert_group, data_group


def exchange(x: torch.Tensor, group: Any) -> torch.Tensor:
    received = torch.empty_like(x)
    dist.all_to_all_single(received, x.contiguous(), group=group)
    return received


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, group: Any) -> torch.Tensor:
        context.group = group
        return exchange(x, group)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return exchange(gradient.contiguous(), context.group), None


class Expert(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.up = nn.Linear(config.hidden, 4 * config.hidden)
        self.down = nn.Linear(4 * config.hidden, config.hidden)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(nn.functional.gelu(self.up(x)))


class Model(nn.Module):
    def __init__(self, config: Config, group: Any) -> None:
        super().__init__()
        self.group = group
        self.embedding = nn.Embedding(config.vocabulary, config.hidden)
        self.norm = nn.LayerNorm(config.hidden)
        self.expert = Expert(config)
        self.head = nn.Linear(config.hidden, config.vocabulary)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens)
        routed = Exchange.apply(self.norm(x), self.group)
        x = x + Exchange.apply(self.expert(routed), self.group)
        return self.head(x)


def batch(config: Config, step: int, rank: int, device: torch.device) -> Any:
    generator = torch.Generator().manual_seed(100 * step + rank)
    tokens = torch.randint(config.vocabulary, (config.tokens + 1,), generator=generator)
    return tokens[:-1].to(device), tokens[1:].to(device)


def rate_at(config: Config, step: int) -> float:
    if step < config.warm_up:
        return config.rate * (step + 1) / config.warm_up
    progress = (step - config.warm_up) / (config.steps - config.warm_up)
    return config.rate * (1 + math.cos(math.pi * progress)) / 2


def average_gradients(model: nn.Module, data_group: Any) -> None:
    for name, parameter in model.named_parameters():
        group = data_group if name.startswith("expert") else None
        dist.all_reduce(parameter.grad, dist.ReduceOp.AVG, group=group)


def evaluate(model: nn.Module, config: Config, rank: int, device: torch.device) -> Any:
    model.eval()
    with torch.no_grad():
        inputs, targets = batch(config, 999, rank, device)
        loss = nn.functional.cross_entropy(model(inputs), targets)
    model.train()
    return loss.item()


def log(rank: int, message: str) -> None:
    if rank == 0:
        print(f"[{time.strftime('%X')}] {message}")


def train(config: Config) -> None:
    rank = dist.get_rank()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    expert_group, data_group = make_groups(rank)
    torch.manual_seed(0)
    model = Model(config, expert_group).to(device)
    parameters = list(model.parameters())
    log(rank, f"{sum(p.numel() for p in parameters)} parameters on each rank")

    best = math.inf
    for step in range(config.steps):
        inputs, targets = batch(config, step, rank, device)
        loss = nn.functional.cross_entropy(model(inputs), targets)
        model.zero_grad()
        loss.backward()
        average_gradients(model, data_group)
        nn.utils.clip_grad_norm_(parameters, config.clip)
        with torch.no_grad():
            for parameter in parameters:
                parameter -= rate_at(config, step) * parameter.grad
        log(rank, f"step {step}: loss {loss.item():.3f}")

        if (step + 1) % config.evaluate_every == 0:
            if rank == 0:
                best = min(best, evaluate(model, config, rank, device))
                log(rank, f"best so far: {best:.3f}")
            dist.barrier()


def main() -> None:
    dist.init_process_group("nccl")
    train(Config())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
