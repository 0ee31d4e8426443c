"""Puts NaN where the reference does not read, as in a cache's pages that no table lists."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from heddle._check.errors import Refused

# A slot is unread only if no value in it has an effect. ReLU's negative inputs have no gradient
# either.
OTHER_VALUES = (math.nan, 1e3, -1e3)


def poison_unread_slots(
    torch: Any, run: Callable[[dict[str, Any]], list[Any]], inputs: dict[str, Any], names: list[str]
) -> None:
    """`run` gives the results, with gradients, for such inputs. Only those in `names` change."""

    def results_with(changed: dict[str, Any]) -> list[Any]:
        with torch.enable_grad():
            return run({name: one.clone() for name, one in (inputs | changed).items()})

    leaves = {name: inputs[name].clone().requires_grad_() for name in names}
    results = results_with(leaves)
    live = [one for one in results if getattr(one, "requires_grad", False)]
    if not live:
        raise Refused("the reference has no gradients, which tell what it reads")
    weights = [torch.arange(1, one.numel() + 1).to(one).sin().view(one.shape) for one in live]
    gradients = torch.autograd.grad(live, list(leaves.values()), weights, allow_unused=True)

    def is_unread(name: str, slots: Any) -> bool:
        return bool(slots.any()) and all(
            torch.equal(torch.as_tensor(before), torch.as_tensor(after))
            for value in OTHER_VALUES
            for before, after in zip(
                results, results_with({name: inputs[name].masked_fill(slots, value)}), strict=True
            )
        )

    has_any = False
    for name, gradient in zip(names, gradients, strict=True):
        if gradient is None:
            continue
        idle = gradient.to_dense() == 0
        for slots in (idle, idle.all(-1, True)):
            if is_unread(name, slots):
                inputs[name].masked_fill_(slots, math.nan)
                has_any = True
                break
    if not has_any:
        raise Refused("the reference reads every slot")
