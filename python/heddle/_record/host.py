"""What the recorder needs of whoever runs the job."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import torch


@dataclasses.dataclass
class Host:
    folder: str
    rank: int
    most_bytes: int  # For this rank.
    steps: int  # So many are recorded in full, and the rest as summaries.
    patterns: list[str]  # Of the modules that are recorded in full. Empty for all.
    notice: Callable[[str], None]  # Tells the user, once for the whole job.
    on_usable: Callable[[], None] = lambda: None
    # Waits for the asynchronous calls that write a tensor.
    settle: Callable[[torch.Tensor], None] = lambda _: None
    has_real_gpus: bool = True

    def is_on_gpu(self, tensor: torch.Tensor) -> bool:
        return self.has_real_gpus and tensor.is_cuda
