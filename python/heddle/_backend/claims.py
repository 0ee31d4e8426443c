"""Finds a missing wait: a use of an asynchronous call's buffers that nothing orders after it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from heddle import _frames
from heddle._backend import storages
from heddle._backend.lanes import Lane
from heddle._backend.storages import Region, Tensors
from heddle._backend.work import Work

# These touch only the elements that their indices name.
_SELECTIVE = ("index", "gather", "scatter", "embedding", "take", "masked")


class Claim(NamedTuple):
    region: Region
    is_output: bool
    lane: Lane
    operation: str
    site: str


class Claims:
    """The buffers that calls still own. It keeps no tensor alive."""

    report: Callable[..., None]  # It takes a headline, and then what was done and where, twice.

    def __init__(self) -> None:
        self.any = False
        self._lock = threading.RLock()
        self._by_storage: weakref.WeakKeyDictionary[Any, dict[object, Claim]]
        self._by_storage = weakref.WeakKeyDictionary()
        self._reported: set[tuple[str, str]] = set()

    def add(self, work: Work, operation: str, site: str, inputs: Tensors, outputs: Tensors) -> None:
        # PyTorch's own wrappers wait where heddle cannot see it, as DDP does in C++.
        if not _frames.is_direct_call():
            return
        entries = []
        with self._lock:
            for index, tensor in enumerate([*inputs, *outputs]):
                if tensor.numel():
                    claims = self._by_storage.setdefault(tensor.untyped_storage(), {})
                    claim = Claim(
                        Region.of(tensor), index >= len(inputs), work.lane, operation, site
                    )
                    claims[work.serial, index] = claim
                    entries.append((weakref.ref(tensor.untyped_storage()), (work.serial, index)))
            self.any = bool(self._by_storage)
        work.lane.releases[work.serial] = lambda: self._release(entries)
        if operation == "send":
            work.pending.unordered_sends[work.serial] = work

    def _release(self, entries: list[tuple[Any, Any]]) -> None:
        with self._lock:
            for reference, key in entries:
                if (storage := reference()) is not None:
                    del self._by_storage[storage][key]
                    if not self._by_storage[storage]:
                        del self._by_storage[storage]
            self.any = bool(self._by_storage)

    def concern(self, tensors: Tensors) -> bool:
        return any(storages.storage_of(tensor) in self._by_storage for tensor in tensors)

    def _clashes(self, tensor: torch.Tensor, writes: bool) -> Iterator[Claim]:
        with self._lock:
            claims = list(self._by_storage.get(storages.storage_of(tensor), {}).values())
        region = Region.of(tensor) if claims and tensor.numel() else None
        for claim in reversed(claims) if region else ():
            if region and (writes or claim.is_output) and region.overlaps(claim.region):
                yield claim

    def check_operator(self, name: str, read: Tensors, written: Tensors) -> None:
        is_selective = any(word in name for word in _SELECTIVE)
        for verb, tensors in (("writes", written), ("reads", read)):
            for tensor in tensors:
                for claim in self._clashes(tensor, verb == "writes"):
                    if not is_selective or claim.region.covers(Region.of(tensor)):
                        self._found(claim, name, verb, _frames.current_site())
                        return

    def check_call(
        self, name: str, site: str, lane: Lane, inputs: Tensors, outputs: Tensors
    ) -> None:
        for verb, tensors in (("writes", outputs), ("reads", inputs)):
            for tensor in tensors:
                for claim in self._clashes(tensor, verb == "writes"):
                    if claim.lane is not lane or not lane.is_stream:
                        self._found(claim, name, verb, site)
                        return

    def _found(self, claim: Claim, name: str, verb: str, site: str) -> None:
        if (claim.site, site) in self._reported:
            return
        self._reported.add((claim.site, site))
        buffer = "output" if claim.is_output else "input"
        self.report(
            f"the {buffer} of an asynchronous {claim.operation} is used before a wait for it",
            *(f"begins the {claim.operation}", claim.site),
            *(f"then {verb} its {buffer} in {name}", site),
        )
