"""Which of its node's GPUs a rank would use in the real job."""

from __future__ import annotations

from typing import Any

import torch


class LogicalGpus:
    """Where GPUs are mapped, a tensor does not show its own. The indices that are named tell."""

    def __init__(self, rank: int, ranks: int, per_node: int, real: int) -> None:
        self.count, self.real = per_node, real
        self.node, self.local_rank = divmod(rank, per_node)
        self.has_several_nodes = ranks > per_node
        self.are_mapped = real > 0 and (real < per_node or self.has_several_nodes)
        self.current = 0
        self.visible: list[int] | None = None  # Once the script has set CUDA_VISIBLE_DEVICES.
        self._named: set[int] = set()

    def note(self, index: int | None) -> None:
        # A lone node may have more GPUs than ranks. With several, the index is most likely RANK.
        if self.has_several_nodes and index is not None and index >= self.count:
            raise RuntimeError(
                f"CUDA error: invalid device ordinal: there is no cuda:{index}, since each node "
                f"has {self.count} GPUs. LOCAL_RANK is this rank's"
            )
        self._named.add(index or 0)

    def describe(self, tensor: Any) -> str:
        """Empty if it cannot be told. Any mapped index may come back as 0, so that says nothing."""
        if tensor is None or self._named - {0, self.current}:
            return ""
        if self.real and not self.are_mapped:
            return f"the GPU {torch.cuda.get_device_properties(tensor.device).uuid}"
        index = self.current if self.are_mapped else tensor.device.index
        if self.visible is not None:
            if index >= len(self.visible):
                return ""
            index = self.visible[index]
        return f"GPU {index} of node {self.node}" if self.has_several_nodes else f"GPU {index}"
