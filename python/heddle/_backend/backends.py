"""How the backend that a script has asked for orders a group's calls. tests/nccl is the judge."""

from __future__ import annotations

import collections
import ctypes
import functools
from typing import Any

import torch

from heddle._backend import calls, context, rules
from heddle._backend.calls import Plan, Route, Tensors
from heddle._backend.lanes import Lane
from heddle._backend.pending import PendingCalls
from heddle._backend.work import Batch, Work

_MESSAGES = (calls.SEND, calls.RECEIVE)


class _OpenBatch:
    def __init__(self) -> None:
        self.works: list[Work] = []
        self.firsts: list[Work] = []  # Those that make a connection.


class Backend:
    """heddle's own, which takes whatever any other does. Each message runs by itself."""

    name = "heddle"
    is_nccl = False
    is_stream = True
    arguments = rules.Rules()

    def __init__(self, pending: PendingCalls, group: Any) -> None:
        self._pending, self._job, self._group = pending, pending.job, group
        self._handles: dict[str, int] = {}
        self._lane = self._new_lane()
        self._batch: _OpenBatch | None = None

    @property
    def timeout_seconds(self) -> float:
        return float(self._group.timeout_seconds)

    def _new_lane(self) -> Lane:
        lane = Lane(is_nccl=self.is_nccl, is_stream=self.is_stream)
        if self.is_stream:
            self._pending.streams.add(lane)
        return lane

    def _handle(self, part: str = "") -> int:
        """Not before the first call, because a group's description comes after it is made."""
        if part not in self._handles:
            job, group = self._job, self._group
            ranks = (ctypes.c_int64 * len(group.ranks))(*group.ranks)
            names = f"{group.key} {self.name} {part}".encode(), group.title().encode()
            self._handles[part] = job.check(
                job.native.heddle_join(*names, ranks, len(ranks), self.is_nccl)
            )
            if job.on_join and len(ranks) > 1:
                job.on_join()
        return self._handles[part]

    def _route(self, call: Plan, site: str, tensors: Tensors) -> tuple[Route, Plan]:
        if call.kind in _MESSAGES:
            return Route(self, self._handle(), Lane(), None), call
        return self._route_of_collectives, call

    @functools.cached_property
    def _route_of_collectives(self) -> Route:
        return Route(self, self._handle(), self._lane, None)

    def post(
        self,
        call: Plan,
        inputs: Tensors,
        outputs: Tensors,
        result: list[torch.Tensor],
        is_async: bool,
    ) -> Work | Batch:
        tensors, names = [*inputs, *outputs], self._job.parameters
        subject = names.describe(tensors[0]) if names and tensors else ""
        if self._job.on_subject:
            self._job.on_subject(self._group, call.operation, subject)
        site, more = context.describe(subject)
        if more:
            call = call._replace(signature=call.signature + more)
        route, call = self._route(call, site, tensors)
        claims, backlog = self._job.claims, self._job.backlog
        if claims and claims.any:
            claims.check_call(call.operation, site, route.lane, inputs, outputs)
        request = self._pending, route, call, site, inputs, outputs, result
        if backlog and backlog.is_active:
            only_enqueues = self.is_nccl and not route.is_first and call.kind != calls.BARRIER
            is_behind = backlog.holds(tensors) or (self.is_nccl and backlog.holds_stream())
            if is_behind and only_enqueues and not self._batch:
                return backlog.add_call(  # type: ignore[no-any-return]
                    lambda: calls.post(*request, True), tensors, result, is_async
                )
            if is_behind:
                backlog.join()
        work = calls.post(*request, is_async)
        if claims and is_async:
            claims.add(work, call.operation, site, inputs, outputs)
        if self._batch:
            self._batch.works.append(work)
            self._batch.firsts += [work] if route.is_first else []
        elif route.is_first:
            work.finish()
        return work

    def begin_batch(self) -> None:
        self._batch = _OpenBatch()

    def end_batch(self) -> Batch:
        batch, self._batch = self._batch or _OpenBatch(), None
        for work in batch.firsts:
            work.finish()
        return Batch(batch.works, [])

    def shut_down(self) -> None:
        if self._job.backlog:
            self._job.backlog.join()
        self._pending.drain(lambda work: work.owner is self and not work.is_receive)
        self._lane.release_through()


class Gloo(Backend):
    name = "gloo"
    is_stream = False
    arguments = rules.GlooRules()


class Nccl(Backend):
    """A group has a communicator for each GPU, and without device_id one for each pair of ranks."""

    name = "nccl"
    is_nccl = True
    arguments = rules.NcclRules()

    def __init__(self, pending: PendingCalls, group: Any) -> None:
        super().__init__(pending, group)
        self._pairs: dict[object, Lane] = collections.defaultdict(self._new_lane)
        self._connections: set[object] = set()
        self._gpus: list[int] = []
        self._is_set_up = False

    def _set_up(self, call: Plan, site: str) -> None:
        """Reports show it as the call that needs it."""
        self._is_set_up = True
        if self._group.bound_device_id is not None or len(self._group.ranks) == 1:
            return
        name = "the group's first batch_isend_irecv, which every rank must join"
        setup = calls.plan(name, calls.BARRIER, torch.uint8, False, ())
        signature = (setup if call.kind in _MESSAGES else call).signature + calls.SETUP
        route = Route(self, self._handle("setup"), Lane(), None, is_first=True)
        calls.post(
            self._pending, route, setup._replace(signature=signature), site, [], [], [], False
        )

    def _route(self, call: Plan, site: str, tensors: Tensors) -> tuple[Route, Plan]:
        connection = turn = (call.kind, call.peer) if call.kind in _MESSAGES else None
        is_batched = connection is not None and self._batch is not None
        if connection and not is_batched and self._group.bound_device_id is None:
            part, lane = "pairs", self._pairs[call.peer]
        else:
            part, lane = "", self._lane
            if not self._is_set_up:
                self._set_up(call, site)
        if tensors and (gpu_index := tensors[0].get_device()) not in self._gpus:
            self._gpus.append(gpu_index)
        if tensors and gpu_index != self._gpus[0]:
            part += f" on its GPU number {self._gpus.index(gpu_index)}"
            subject = f"another communicator, on cuda:{gpu_index} and not cuda:{self._gpus[0]}"
            call = call._replace(signature=call.signature + f"\nsubject={subject}".encode())
        is_first = (part, connection) not in self._connections
        if is_first:
            self._connections.add((part, connection))
            gpu = self._job.name_gpu(tensors[0] if tensors else None)
            call = call._replace(signature=call.signature + f"\ngpu={gpu}".encode())
        return Route(
            self, self._handle(part), lane, self._batch if is_batched else turn, is_first
        ), call

    def shut_down(self) -> None:
        super().shut_down()
        for lane in self._pairs.values():
            lane.release_through()


BY_NAME: dict[str, type[Backend]] = {"gloo": Gloo, "nccl": Nccl}
