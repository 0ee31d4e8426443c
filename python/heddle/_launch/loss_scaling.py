"""`--check nan` rests while a loss is scaled: GradScaler finds its scale by overflowing."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from heddle._imports import after_import
from heddle._launch.patches import wrap
from heddle._launch.rank import Rank

_SHARDED = "torch.distributed.fsdp.sharded_grad_scaler"


def watch(rank: Rank) -> None:
    def follow(scaler: type) -> None:
        @wrap(scaler, "scale")
        def _(original: Callable[[], Any], given: dict[str, Any]) -> Any:
            rank.checks_finite &= not given["self"].is_enabled()
            return original()

        @wrap(scaler, "update")
        def _(original: Callable[[], Any], _given: dict[str, Any]) -> Any:
            rank.checks_finite = True
            return original()

    follow(torch.amp.GradScaler)
    after_import(_SHARDED, lambda: follow(sys.modules[_SHARDED].ShardedGradScaler))
