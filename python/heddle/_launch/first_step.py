"""Which of an optimizer's gradients the script itself reduces before its first step."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from torch.optim import optimizer as optimizers

from heddle import _torch_internals
from heddle._launch.held import fingerprint, is_constant
from heddle._launch.rank import Rank


class FirstStep:
    def __init__(self, rank: Rank) -> None:
        self._waiting: weakref.WeakSet[Any] = weakref.WeakSet()
        self.unreduced: dict[int, str] = {}  # By the parameter's id.
        self.has_reduced = False
        rank.on_reduction.append(lambda: setattr(self, "has_reduced", True))
        construct, backward = optimizers.Optimizer.__init__, _torch_internals.RUN_BACKWARD.get()

        @functools.wraps(construct)
        def construct_watched(optimizer: Any, *arguments: Any, **keywords: Any) -> None:
            construct(optimizer, *arguments, **keywords)
            self._waiting.add(optimizer)

        @functools.wraps(backward)
        def backward_watched(*arguments: Any, **keywords: Any) -> Any:
            result = backward(*arguments, **keywords)
            if self._waiting and not _torch_internals.is_in_backward():
                self._note_gradients()
            return result

        optimizers.Optimizer.__init__ = construct_watched
        _torch_internals.RUN_BACKWARD.replace(backward_watched)
        optimizers.register_optimizer_step_post_hook(lambda one, *_: self._waiting.discard(one))

    def _note_gradients(self) -> None:
        groups = (group for optimizer in self._waiting for group in optimizer.param_groups)
        own = (one for group in groups for one in group["params"] if _has_plain_gradient(one))
        self.unreduced = {id(one): fingerprint(one.grad) for one in own}
        self.has_reduced = False

    def reduced_gradient(self, parameter: Any) -> str:
        """Empty unless the script has reduced it since the backward pass."""
        if not (self.has_reduced and _has_plain_gradient(parameter)) or is_constant(parameter.grad):
            return ""
        now = fingerprint(parameter.grad)
        return now if self.unreduced.get(id(parameter), now) != now else ""


def _has_plain_gradient(parameter: Any) -> bool:
    gradient = parameter.grad
    return gradient is not None and not gradient.is_sparse and not hasattr(gradient, "placements")
